import numpy as np
import pytest

import noisygraph as ng
from noisygraph.files.label_file import as_scores, read_ids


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
        "id,label\na,red\nb,red.\nc,blue\nd,Unknown\n",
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
    assert "read as one: '3 = 3.0', 'Café = " in said.text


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
        (",sku,label\n0,7,x\n", "row numbers, and 'sku' could hold ids"),
        ("id,label\na,None\nb,high\n", "--unlabelled NONE"),
        ("Id,Label\n" + "".join(f"{k},Person {k}\n" for k in range(20)), "names or measurements"),
        ("id,y\n" + "".join(f"{k},{k % 20}.5\n" for k in range(90)), "names or measurements"),
        ("id,cat,dog\na,0.9,0.1\nb,0.1,0.9\n", "--probabilities"),
        ("id,title,dept\na,Red boot,x\nb,Lamp,y\n", "which column is the label"),
        ("id,new,paid\n" + "".join(f"{k},{k % 2},{k // 2 % 2}\n" for k in range(80)), "the label"),
        ("0\n1\n0\n", "a column each for the id and the label"),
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


@pytest.mark.parametrize(
    "text",
    [
        "id,gpt,rule\na,red,Red\nb,blue,red\nc,blue,\n",
        "id,gpt,rule,group\na,red,red,p\nb,blue,red,p\nc,blue,,q\n",
        "id,source,label\na,gpt,red\na,rule,Red\nb,gpt,blue\nb,rule,red\nc,gpt,blue\nc,rule,-1\n",
        "worker,task,answer\ngpt,a,red\nrule,a,red\ngpt,b,blue\nrule,b,red\ngpt,c,blue\n",
    ],
)
def test_several_sources_are_wide_or_long(write, text):
    labels = ng.read_labels(write(text))
    assert sorted(zip(*labels.votes.values(), strict=True)) == [
        ("a", "gpt", "red"),
        ("a", "rule", "red"),
        ("b", "gpt", "blue"),
        ("b", "rule", "red"),
        ("c", "gpt", "blue"),
    ]
    assert labels.values.tolist() == ["red", None, "blue"]


def test_columns_of_labels_and_groups_are_no_features(write):
    path = write("id,price,gpt,rule,supplier\na,1,x,x,acme\nb,2,y,x,\n")
    data = ng.read_data(None, ng.read_labels(path, label="3-4", group="supplier"), path)
    assert (data.feature_names, data.groups.tolist()) == (["price"], ["acme", None])
    assert data.votes.num_rows == 4


def test_a_chosen_column_may_have_a_class_for_each_id(write):
    path = write("id,label\n" + "".join(f"{k},class {k}\n" for k in range(20)))
    assert len(set(read(path, label="label").values())) == 20


@pytest.mark.parametrize(
    "text", ["b\n007\n", "id\nb\n007\n", "# known\nb\n\n007\n", "```\nb\n007\n```\n"]
)
def test_a_list_of_ids_gives_seeds_or_positives(write, text):
    assert read_ids(write(text), nodes={"007", "b"}) == ["b", "007"]
    assert read(write(text), nodes={"007", "b"}) == {"007": "1", "b": "1"}


def test_a_listed_id_keeps_its_spaces(write):
    assert read_ids(write("Ann Lee\nBo Chen\n")) == ["Ann Lee", "Bo Chen"]
