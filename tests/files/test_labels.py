import numpy as np
import pytest

import noisygraph as ng
from noisygraph.files.labels import as_scores


def read(path, **options):
    labels = ng.read_labels(path, **options)
    return dict(zip(labels.ids, labels.values, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "id,label\na,red\nb,red\nc,blue\nd,\n",
        "a\tred\nb\tred\nc\tblue\nd\n",
        "d,\na,red\nb,red\nc,blue\n",
        "Category;Name;Node ID\nred;x;a\nred;y;b\nblue;z;c\n;w;d\n",
        "Stock list,\nsku,class\na,red\nb,red\nc,blue\nd,N/A\n",
        "id,colour\na,red\nb,red\nc,blue\nd,-1\n",
        ",0\na,red\nb,red\nc,blue\nd,\n",
    ],
)
def test_forms_of_one_table(write, text):
    assert read(write(text), nodes=set("abcd")) == {"a": "red", "b": "red", "c": "blue", "d": None}


def test_an_id_of_the_graph_shows_that_the_first_row_is_data(write):
    path = write("ann,group\nbob,solo\n")
    assert read(path, nodes={"ann"}) == {"ann": "group", "bob": "solo"}


def test_spellings_of_a_class_are_merged_and_said(write, said):
    text = "id,label\na,Café\nb, café \nc,Café\nd,CAFE\u0301\ne,3\nf,3.0\ng,3\nh,3.1\ni,3.10\n"
    assert list(read(write(text)).values()) == ["Café"] * 4 + ["3"] * 3 + ["3.1", "3.10"]
    assert "read as one class: '3 = 3.0', 'Café = " in said.text


def test_conflicts_go_to_the_majority_and_are_said(write, said):
    labels = read(write("id,label\na,x\na,y\na,x\nb,x\nb,y\nc,y\nc,y\nc,\n"))
    assert labels == {"a": "x", "b": None, "c": "y"}
    assert "conflicting labels: 2 ('a', 'b')" in said.text


def test_na_is_missing_among_numbers_and_a_question_among_words(write):
    assert read(write("id,label\na,0\nb,NA\n")) == {"a": "0", "b": None}
    path = write("id,label\na,EU\nb,NA\n")
    with pytest.raises(ValueError, match="--unlabelled NA"):
        read(path)
    assert read(path, unlabelled=["NA"])["b"] is None
    assert read(path, unlabelled=[""])["b"] == "NA"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\na,-1\nb,1\n", "-1 means unlabelled"),
        ("id,label\na,\n", "no labels in 'label'"),
        ("id,label\n,x\n", "line 2: 'id' is empty"),
        ("id,label,category\na,x,y\n", "any of 'label', 'category' could be the label"),
        ("1,0,x\n2,1,y\n", "numbered 1 to 3.*--label-column"),
        (",sku,label\n0,7,x\n", "which column is the id"),
        ("person,faction\nann,x\n", "header or data.*--header labels"),
    ],
)
def test_unclear_labels_are_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        read(write(text))


def test_flags_and_scores_become_numbers_and_classes_stay():
    def convert(*texts):
        return as_scores(np.array(texts, object), "flags.csv")

    np.testing.assert_array_equal(convert("Yes", "FALSE", None, "1"), [1, 0, np.nan, 1])
    np.testing.assert_array_equal(convert("0,25", "1e-2", "0"), [0.25, 0.01, 0])
    assert convert("0", "1", "2").tolist() == ["0", "1", "2"]
    for odd in ("1.5", "#DIV/0!"):
        with pytest.raises(ValueError, match=f"from 0 to 1, but also '{odd}'"):
            convert("0.5", odd)
