"""One small study, written up in each format."""

import io
import textwrap
import zipfile

import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from tests.support.files import zipped

OUTPUT = """loaded 12480 rows
ridge    rmse 1432.718 accuracy 0.87312 std 0.00418 seconds 3.2104
forest   rmse 1188.204 accuracy 0.90647 std 0.00276 seconds 41.887
boosting rmse 1047.551 accuracy 0.93189 std 0.00351 seconds 17.653
paired test: p_value=0.000031742
calibration error 0.0274961
"""
INVENTED = "96.4%"

ABSTRACT = (
    "We revisit gradient boosting, first described in 2001, for tabular demand forecasting. On 12,480 examples it "
    "reaches an accuracy of 93.2% and an RMSE of 1,048, where ridge regression reaches 87.3%."
)
SETUP = (
    "We use scikit-learn 1.7.2 and Python 3.11 on one machine with 16 GB of memory, and hold out 20% of the data. "
    "Boosting has 300 trees, a learning rate of 0.05, a subsample of 0.8 and an L2 penalty of 1e-3. We tried "
    "dropout rates of 0.1, 0.25 and 0.5 for a ResNet-18 as well. Each figure is the mean of 5 folds, with seeds 17, 18 "
    "and 19; intervals are at 95% confidence, and we call a difference significant at p < 0.05."
)
RESULTS = (
    "As Table 1 and Figure 2 show, boosting is best (see Section 2.1 and Eq. 3). It trains in 17.7 seconds, and its "
    "calibration error is 0.027. The paired test gives p = {p}. With pseudo-labels its accuracy rises to "
    f"{INVENTED}, in line with {{cite}}."
)
ROWS = (
    ("Ridge", "87.3", "0.4", "1,433"),
    ("Forest", "90.6", "0.3", "1,188"),
    ("Boosting", "93.2", "0.4", "1,048"),
)
REFERENCE = "J. Friedman. Greedy function approximation. Annals of Statistics 29.5, pages 1189-1232, 2001."
FIGURES = 3 + 4 + 9
"""In the abstract, the results and the table, with the invented one."""


def markdown():
    rows = "\n".join(f"| {name} | **{mean}** ± {spread} | {rmse} |" for name, mean, spread, rmse in ROWS)
    results = RESULTS.format(p=r"$3.2 \times 10^{-5}$", cite="Friedman (2001) [1, 2]")
    text = (
        f"---\ntitle: Boosting\nauthor: Ada Writer\n---\n# Boosting\n\n## Abstract\n\n{ABSTRACT}\n\n"
        f"## 2.1 Setup\n\n{SETUP}\n\n```python\nmodel = fit(shrink=0.137)\n```\n\n<!-- an older run gave 71.9% -->\n"
        f"## 3 Results\n\n{results}\n\n![Curves](figs/run-0.75.png)\n\n"
        f"| Method | Accuracy (%) | RMSE |\n|---|--:|--:|\n{rows}\n\n## References\n\n1. {REFERENCE}\n"
    )
    return {"paper.md": text}


def latex():
    def escaped(text):
        return textwrap.fill(text.replace("%", r"\%").replace("1,048", "1{,}048"), 70, break_on_hyphens=False)

    rows = "\n".join(
        rf"{name} & $\mathbf{{{mean}}} \pm {spread}$ & {rmse} \\[0.35ex]" for name, mean, spread, rmse in ROWS
    )
    main = rf"""\documentclass[11pt]{{article}}
\usepackage[margin=1.25in]{{geometry}}
\newcommand{{\best}}{{93.2}}
\author{{Ada Writer\thanks{{Grant 12.345}}}}
\begin{{document}}
\begin{{abstract}}
{escaped(ABSTRACT).replace("93.2", chr(92) + "best{}")}
\end{{abstract}}
\section{{Setup}}\label{{sec:2.15}}
{escaped(SETUP)}
% an older run gave 71.9\%
\input{{sections/results}}
\begin{{thebibliography}}{{9}}
\bibitem{{f}} {REFERENCE}
\end{{thebibliography}}
\end{{document}}
"""
    results = rf"""\section{{Results}}
{escaped(RESULTS.format(p="$3.2" + chr(92) + "times10^{-5}$", cite=chr(92) + "citep[p.~4.75]{f2001}"))}
\includegraphics[width=0.85\linewidth]{{curves.pdf}} \vspace{{-1.75em}}
\begin{{tabular}}{{lp{{2.25cm}}r}}
\toprule
Method & Accuracy (\%) & RMSE \\ \cmidrule(lr){{2-3}}
{rows}
\bottomrule
\end{{tabular}}
"""
    return {"main.tex": main, "sections/results.tex": results}


def pdf(byline="Anonymous"):
    results = RESULTS.format(p="3.2 \u00d7 10-5", cite="Friedman (2001) [1, 2]")
    table = [f"{name} {mean} ± {spread} {rmse}" for name, mean, spread, rmse in ROWS]
    first = [
        "Boosting",
        byline,
        "Abstract",
        *textwrap.wrap(ABSTRACT, 60),
        "2.1 Setup",
        *textwrap.wrap(SETUP, 60),
        "1",
    ]
    second = [
        "3 Results",
        *textwrap.wrap(results, 60),
        "Method Accuracy (%) RMSE",
        *table,
        "References",
        REFERENCE,
        "2",
    ]
    return {"paper.pdf": typeset(first, second)}


def typeset(*pages, password=None):
    writer = pypdf.PdfWriter()
    font = {
        "/Type": "/Font",
        "/Subtype": "/Type1",
        "/BaseFont": "/Helvetica",
        "/Encoding": "/WinAnsiEncoding",
    }
    fonts = DictionaryObject(
        {NameObject("/F"): DictionaryObject({NameObject(k): NameObject(v) for k, v in font.items()})}
    )
    for lines in pages:
        page, content = writer.add_blank_page(612, 792), DecodedStreamObject()
        shown = " ".join(f"<{line.encode('cp1252').hex()}> Tj T*" for line in lines)
        content.set_data(f"BT /F 10 Tf 14 TL 72 720 Td {shown} ET".encode())
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        page.replace_contents(content)
    writer.add_metadata({"/Author": "Ada Writer"})
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def packed(files, code="print('experiments')\n"):
    return zipped(files | ({"train.py": code} if code else {}), zipfile.ZIP_STORED)
