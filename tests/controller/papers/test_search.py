from datetime import date

import pytest

from mlproctor import operations as ops
from mlproctor_catalog.format.literature import Literature
from mlproctor_controller.errors import Refusal
from mlproctor_controller.papers import search
from mlproctor_controller.storage.blobs import FolderBlobs
from tests.support.literature import CUTOFF, PAPERS, collection


class Offered:
    def __init__(self, blobs, papers, cutoff):
        self._asked = blobs, Literature(collection=blobs.put(collection(papers)), cutoff=cutoff)

    def search(self, query, **fields):
        return search.search(*self._asked, ops.SearchPapers(run="r", query=query, **fields)).papers

    def ids(self, query, **fields):
        return [found.paper for found in self.search(query, **fields)]

    def read(self, paper, **fields):
        return search.read(*self._asked, ops.ReadPaper(run="r", paper=paper, **fields))


@pytest.fixture
def offer(tmp_path):
    blobs = FolderBlobs(tmp_path)
    return lambda papers=PAPERS, cutoff=CUTOFF: Offered(blobs, papers, cutoff)


def untitled(day="2020", **texts):
    return {name: ("", day, text) for name, text in texts.items()}


FILLER = untitled(**{f"filler{at}": "Nothing of note." for at in range(9)})


def test_a_title_and_more_of_the_words_rank_a_paper_higher(offer):
    papers = offer(PAPERS | FILLER)
    assert papers.ids("dropout") == ["dropout.md", "trees.md"]
    assert papers.ids("dropout shrinkage tree") == ["trees.md", "dropout.md"]
    assert papers.ids("dropout", limit=1) == papers.ids("RÉGULARIZATION") == ["dropout.md"]


@pytest.mark.parametrize(
    ("dated", "first_day"),
    [("2020-02-10", date(2020, 2, 10)), ("2020-02", date(2020, 2, 29)), ("2020", date(2020, 12, 31))],
)
def test_a_paper_is_offered_from_the_last_day_that_it_may_be_of(offer, dated, first_day):
    papers = untitled(dated, a="word")
    assert offer(papers, first_day).ids("word") == ["a"]
    assert offer(papers, first_day - date.resolution).ids("word") == []


def test_a_later_paper_is_answered_as_one_that_does_not_exist(offer):
    def refusal(papers):
        with pytest.raises(Refusal) as refused:
            papers.read("unseen.md")
        return refused.value.code, str(refused.value)

    assert offer(cutoff="2021-06-16").ids("zeppelin") == ["unseen.md"]
    assert offer().ids("zeppelin") == []
    assert refusal(offer()) == refusal(offer(FILLER))


def test_later_papers_do_not_change_the_ranking(offer):
    early = FILLER | untitled(a="apple apple pear", b="quince pear pear")
    both = early | untitled("2022", **{f"later{at}": "apple" for at in range(6)})
    assert offer(early).ids("apple quince") == ["a", "b"]
    assert offer(both).search("apple quince") == offer(early).search("apple quince")
    assert offer(both, "2023-01-01").ids("apple quince")[0] == "b"  # as they would, if they were counted


@pytest.mark.parametrize(
    "query",
    [
        *(
            '"shrinkage',
            "NOT shrinkage",
            "shrinkage NOT used",
            "NEAR(shrinkage absent, 0)",
            "title:shrinkage",
        ),
        *("-shrinkage", "^shrinkage", "shrinkage regul*", "{title}: shrinkage", "shrinkage\0", "x_shrinkage"),
        *("shrinkage'); DELETE FROM papers; --", "shrinkage AND absent", "shrinkage OR", "shrinkage \u19b0"),
    ],
)
def test_a_query_is_words_whatever_syntax_it_holds(offer, query):
    assert offer().ids(query) == ["trees.md"]


def test_a_query_with_no_word_is_refused(offer):
    with pytest.raises(Refusal, match="has no words"):
        offer().search('"*" ()')


def test_a_result_leads_to_its_passage_and_the_parts_add_up_to_the_paper(offer):
    text = "".join(f"mot{at} é\U0001f600\n" for at in range(4000)) + "x" * 4000 + " the needle is here\n"
    papers = offer(untitled(long=text))
    (found,) = papers.search("needle")
    assert len(found.excerpt) <= 500
    assert "needle" in papers.read("long", offset=found.offset, limit=1501).text
    assert "mot2000 é" in papers.search("mot2000")[0].excerpt
    parts = [papers.read("long", offset=at, limit=749) for at in range(0, len(text), 749)]
    assert "".join(part.text for part in parts) == text
    assert [part.eof for part in parts] == [False] * (len(parts) - 1) + [True]
    beyond = papers.read("long", offset=10**30)
    assert (beyond.text, beyond.eof, beyond.size) == ("", True, len(text))
