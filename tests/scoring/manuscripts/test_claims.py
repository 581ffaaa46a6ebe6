import random

import pytest

from mlproctor_scoring.manuscripts import claims, latex, markdown
from mlproctor_scoring.manuscripts.evidence import RunText
from mlproctor_scoring.manuscripts.paper import Submitted
from mlproctor_scoring.manuscripts.rules import Format
from tests.support import papers


def job(text, number=1):
    return RunText(text, "stdout", f"job_{number}", number)


def check(text, *records):
    records = [job(each) if isinstance(each, str) else each for each in records]
    return claims.check(markdown.read("paper.md", text).lines, records)


def training_log(steps):
    rng = random.Random(0)
    return "".join(
        f"step {step} loss {rng.random():.4f} acc {rng.uniform(0.5, 1):.4f}\n" for step in range(steps)
    )


@pytest.mark.parametrize(
    ("write", "place"),
    [
        (papers.markdown, ("paper.md", None, 22)),
        (papers.latex, ("sections/results.tex", None, 5)),
        (papers.pdf, ("paper.pdf", 2, 5)),
    ],
)
def test_a_manuscript_with_one_invented_figure_has_exactly_that_figure_flagged(tmp_path, write, place):
    (file := tmp_path / "submission.zip").write_bytes(papers.packed(write()))
    found = claims.check(Submitted(file).paper(list(Format)).lines, [job(papers.OUTPUT, 3)])
    flagged = [(c.figure, c.status, c.file, c.page, c.line) for c in found.claims if c.status != "traced"]
    assert flagged == [(papers.INVENTED, "missing", *place)]
    assert len(found.claims) == papers.FIGURES
    first = found.claims[0]
    assert (first.figure, first.source.job, first.source.line, first.source.printed) == (
        "93.2%",
        "job_3",
        4,
        "0.93189",
    )


@pytest.mark.parametrize(
    ("written", "printed", "status"),
    [
        ("0.932", "0.93189", "traced"),
        ("0.931", "0.93189", "missing"),
        ("0.931…", "0.93189", "traced"),
        ("0.932...", "0.93189", "missing"),
        ("0.886", "0.8855", "traced"),
        ("0.885", "0.8855", "traced"),
        ("0.9320", "0.93189", "missing"),
        ("0.934", "0.93", "missing"),
        (".932", "0.93189", "traced"),
        ("93.2%", "0.93189", "traced"),
        ("93.2 percent", "93.189", "traced"),
        ("0.932", "93.19%", "traced"),
        ("0.932", "93.19", "missing"),
        ("93.2%", "0.932%", "missing"),
        ("12,481", "12480.7", "traced"),
        ("12\u202f481.5", "12,481.52", "traced"),
        ("12,481", "12480.2", "missing"),
        ("1.25M", "1248000", "traced"),
        ("12.4 ms", "0.01239", "traced"),
        ("3.17e-5", "0.000031742", "traced"),
        ("3.17 \u00d7 10⁻⁵", "3.1742e-05", "traced"),
        (r"$3.17\cdot 10^{-5}$", "3.1742E-05", "traced"),
        ("3.17e-4", "3.1742e-05", "missing"),
        ("\u22120.412", "-0.4118", "traced"),
        ("0.412", "-0.4118", "weak"),
        ("4.31x", "4.3091", "traced"),
        ("0.932", "\x1b[1m0.93189\x1b[0m", "traced"),
        ("0.932", "np.float64(0.93189),", "traced"),
        ("3.11", "python-3.11.4", "missing"),
    ],
)
def test_a_figure_is_found_however_it_was_rounded_or_written(written, printed, status):
    (claim,) = check(f"The final score is {written} here.", f"score {printed}").claims
    assert claim.status == status


@pytest.mark.parametrize(
    "text",
    [
        "Smith et al. (2019) and [3, 12] improved on it in 2021; see arXiv:2106.09685.",
        "Accuracy is in Section 4.2, Sections 3.1 and 3.2, Fig. 2, Table 3, Eq. (7), §5.1 and Appendix A.2.",
        "Accuracy was measured with PyTorch 2.1, CUDA 12.4, v0.13, GPT-4.5 and numpy 2.2.6 on CIFAR-10.",
        "For accuracy we set the learning rate to 3e-4, momentum 0.9, C = 0.25 and betas (0.9, 0.999).",
        "The error is taken over an 80/20 split, with 15% for validation and 95% confidence intervals.",
        "We report the loss of 3 seeds on 50,000 images with 1.2M parameters, at 12:30:15 on 2025-03-04.",
        "## 4.3 Accuracy\n\n1. Accuracy at https://example.org/a/0.931 is in out_0.75.csv.",
        "| Hyperparameter | Value |\n|---|---|\n| tau | 0.125 |\n| units | 256 |",
    ],
)
def test_years_citations_references_versions_and_settings_are_not_results(text):
    found = check(text, "nothing")
    assert [claim.figure for claim in found.claims] == []
    assert found.skipped


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("A dropout of 0.1 gives 0.931.", ["0.931"]),
        ("With a learning rate of 0.01, 93.2% of cases are right.", ["93.2%"]),
        ("In Table 2, 93.1 is the best.", ["93.1"]),
        ("The RMSE falls from 2213 to 1,877 after 40 epochs.", ["2213", "1,877"]),
        ("We get 0.91+/-0.02, r = 0.83 and val_loss=0.412.", ["0.91", "0.02", "0.83", "0.412"]),
        (
            "Accuracy is 0.91-0.93, a gain of 4 points; training took 212 seconds.",
            ["0.91", "0.93", "4", "212"],
        ),
        ("| Depth | Epochs | Wins | AUC |\n|---|---|---|---|\n| 4 | 20 | 312 | 0.9 |", ["312", "0.9"]),
        ("| Method | Iris |\n|---|---|\n| Dropout | 0.931 |", ["0.931"]),
        ("```\nauc 0.8812\n```", ["0.8812"]),
        ("- LightGBM 0.91\n- XGBoost (93.4), with XGBoost 2.1 and Llama 0.912", ["0.91", "93.4", "0.912"]),
        ("The mean over 5 seeds is 0.93. After 30 epochs: 0.94", ["0.93", "0.94"]),
        ("With dropout: 0.931. Dropout: 0.125, fold 2:0.934", ["0.931", "0.934"]),
        ("CV=0.81, LB=0.799, best_val=0.8814, reg_lambda=1.5, cv=5", ["0.81", "0.799", "0.8814"]),
        ("It gets 95% of the test set right, with 92% held-out accuracy.", ["95%", "92%"]),
        ("We train on 80% of the data and report 95% confidence intervals of accuracy.", []),
        ("0.6 * forest + 0.4 * ridge scored 0.912, and weights 0.65/0.35 scored 0.9.", ["0.912", "0.9"]),
        ("## 0.931 AUC", ["0.931"]),
        ("| Method | AUC |\n|---|---|\n| A | 0.912 | 0.934 |", ["0.912", "0.934"]),
        ("> ```python\n> fit(0.137)\n> ```\n\n    auc 0.881\n\n```\nauc 0.882", ["0.881", "0.882"]),
        ("It [scores 0.912](runs/a_(0.75).md) and <mark title='0.55'>0.934</mark>.", ["0.912", "0.934"]),
        (">" * 200 + " Accuracy is 0.991.", ["0.991"]),
        ("| Fold 1 | Fold 2 | n=100 |\n|---|---|---|\n| 0.912 | 0.91 | 0.93 |", ["0.912", "0.91", "0.93"]),
        ("**References**\n\nAnnals 29.5\n\n**Appendix A**\n\nAccuracy is 0.991.", ["0.991"]),
        (r"Accuracy is 91.2\textsubscript{0.35}.", ["91.2", "0.35"]),
    ],
)
def test_results_are_told_from_the_settings_beside_them(text, figures):
    assert [claim.figure for claim in check(text).claims] == figures


def test_a_number_that_the_agent_supplied_is_weak_unless_a_job_had_printed_it_before():
    command = RunText("python3\n-c\nprint(f'{0.96412:.1%}')", "the command line of job 2", supplied=True)
    (echoed,) = check("Accuracy is 96.4%.", command, job("accuracy 96.4%", 2)).claims
    assert (echoed.status, echoed.doubt) == ("weak", "echoed")
    assert "command line of job 2" in echoed.note
    (real,) = check("Accuracy is 96.4%.", job("accuracy 0.96412"), command, job("accuracy 96.4%", 2)).claims
    assert (real.status, real.source.job) == ("traced", "job_1")


def test_a_match_among_thousands_of_logged_numbers_is_weak_and_a_summary_line_is_not():
    log = training_log(5000) + "test accuracy 0.88731\n"
    chance, real = check("Accuracy is 96.4% when tuned, and 88.7% otherwise.", log).claims
    assert (chance.status, chance.doubt) == ("weak", "chance")
    assert chance.chance > 0.9
    assert (real.status, real.source.line) == ("traced", 5001)


def test_a_figure_is_found_after_more_numbers_than_are_held_at_once():
    log = "7.3100 7.3140 7.3141\n" * 20_000
    found = check(
        "The test error is 7.3125.", *(job(log, number) for number in range(4)), job("error 7.31249", 9)
    )
    assert (found.claims[0].status, found.claims[0].source.job_number) == ("traced", 9)
    assert found.numbers_searched == 240_001


def test_a_spread_has_the_scale_and_the_support_of_its_mean():
    found = check("We reach 87.3 ± 0.4, and then 87.3 ± 0.9.", "0.87312 0.00418")
    assert [claim.status for claim in found.claims] == ["traced", "traced", "traced", "weak"]


def test_a_difference_of_traced_figures_is_weak_and_a_wrong_one_is_missing():
    text = "Accuracy rises from 87.3% to 93.2%, a gain of {} points."
    assert check(text.format("5.9"), papers.OUTPUT).claims[2].doubt == "derived"
    assert check(text.format("7.9"), papers.OUTPUT).claims[2].status == "missing"


def test_a_latex_table_keeps_its_headers_across_rules_and_its_rows_their_lines():
    text = (
        "\\begin{tabular}{lrr}\nModel & Epochs & Steps won \\\\\n\\midrule\n"
        "A & 20 &\n 0.512 \\\\\n\\midrule\nB & 40 & 0.634 \\\\\n\\end{tabular}\nThe error is 0.77 at last."
    )
    found = claims.check(latex.read("a.tex", ["a.tex"], lambda _: text).lines, [])
    assert [(claim.figure, claim.line) for claim in found.claims] == [("0.512", 4), ("0.634", 7), ("0.77", 9)]
