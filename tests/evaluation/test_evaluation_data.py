"""Task files in their published layouts, as people save them, and broken."""

import csv
import gzip
import io
import json
import random
import zipfile

import datasets
import pytest
from evaluation_samples import conllu, load, review_task, reviews, sentences, table, treebank, write

from budwood.errors import UserError
from budwood.evaluation import files
from budwood.evaluation.finetune import FineTuning
from budwood.evaluation.jobs import Job
from budwood.evaluation.results import summarise
from budwood.evaluation.runner import check_suite, load_suite
from budwood.evaluation.swaps import swapped_pairs
from budwood.evaluation.tasks import choose_tasks
from budwood.evaluation_settings import EvaluationSettings

ROWS = [("zażółć, gęślą; jaźń", "1"), ('"Tak" rzekł', "0"), ("nie", "0")]
CLEAN = table("sentence target", ROWS)


def spreadsheet(delimiter, rows=ROWS, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows([("sentence", "target"), *rows])
    return text.getvalue()


def pairs(examples):
    return [(*example.texts, example.label) for example in examples]


def cbd(folder, train, test=CLEAN, name="train.tsv", **settings):
    write(folder / "cbd" / name, train, settings.get("encoding", "utf-8"))
    write(folder / "cbd/test.tsv", test, settings.get("encoding", "utf-8"))
    return load("cbd", folder / "cbd", **settings)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace("\n", "\n\t\n\n"),
        CLEAN.replace("sentence\ttarget", "Sentence \tTARGET"),
        CLEAN.replace("\t1", "\t1.0"),
        CLEAN.replace("\t1", "\t1.00E+00").replace("\t0", "\t0E+00"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("nie", "\x1b[32mnie\x1b[0m\x00"),
        "Tweets of 2019\n\n" + CLEAN,
        table("target id sentence", [(label, 7, text) for text, label in ROWS]),
        spreadsheet("\t"),
        spreadsheet(","),
        "sep=;\n" + spreadsheet(";", quoting=csv.QUOTE_ALL),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert pairs(cbd(tmp_path, text).train) == ROWS


def test_one_answer_to_every_row_is_pointed_out(tmp_path):
    jobs = [Job("runs/mine", cbd(tmp_path, CLEAN), FineTuning(), seed, "") for seed in (1, 2)]
    varied, constant = {"scored": ["1", "1", "0"]}, {"scored": ["0", "0", "0"]}
    usual = summarise(jobs, [varied, varied])["notes"]
    *others, note = summarise(jobs, [varied, constant])["notes"]
    assert others == usual and note.startswith("mine gave every row the same answer in 1 of 2")


def test_any_cells_survive_a_spreadsheet(tmp_path):
    rng = random.Random(0)
    for delimiter in ",;\t" * 10:
        rows = [("a" + "".join(rng.choices('ab ",;\n\u2028', k=8)) + "z", str(index % 2)) for index in range(6)]
        assert pairs(cbd(tmp_path, spreadsheet(delimiter, rows)).train) == rows


def test_stray_quotation_marks_never_join_rows(tmp_path):
    rows = [('" opens', "0"), ("between", "1"), ('closes "', "0")]
    write(tmp_path / "cbd/test_features.tsv", 'sentence\n" opens\n   \ncloses "\n\n')
    data = cbd(tmp_path, table("sentence target", rows))
    assert pairs(data.train) == rows
    assert pairs(data.submitted) == [('" opens', None), ("", None), ('closes "', None)]


def test_json_lines_and_other_encodings(tmp_path):
    lines = "".join(json.dumps({"sentence": text, "target": int(label), "more": 0}) + "\n" for text, label in ROWS)
    assert pairs(cbd(tmp_path / "a", lines, name="train.jsonl").train) == ROWS
    assert pairs(cbd(tmp_path / "b", CLEAN, encoding="utf-16").train) == ROWS
    write(tmp_path / "c/train.tsv", CLEAN, "cp1250")
    with pytest.raises(UserError, match=r"train\.tsv, line 2: .* encoding="):
        load("cbd", tmp_path / "c")


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (CLEAN + "no label\n", CLEAN, r"train\.tsv, line 5"),
        (CLEAN + "a\tb\tc\n", CLEAN, r"train\.tsv, line 5: 3 cells"),
        (CLEAN + "blank\t\n", CLEAN, r"train\.tsv, line 5: there is no `target`"),
        (CLEAN, CLEAN + "blank\t\n", r"test\.tsv, line 5: there is no `target`"),
        (CLEAN, CLEAN + "new\t2\n", r"test\.tsv, line 5: the label `2` is not among training's: 0, 1"),
        (CLEAN.replace("target", "class"), CLEAN, r"train\.tsv, line 1: no column `target`, among 'sentence', 'class'"),
        (table("sentence target target", [("a", 0, 1)]), CLEAN, "more than one column `target`"),
        ('sentence,target\n"open,1\nb,0\n', CLEAN, r"train\.tsv, line 2: a quotation mark"),
        (CLEAN + "Total\t2\n", CLEAN, r"train\.tsv, line 5: `2` is a third class"),
        (table("sentence target", [("", 0), ("", 1)]), CLEAN, "`sentence` is empty in every row"),
        ("", CLEAN, r"train\.tsv is empty"),
        ("sentence\ttarget\n", CLEAN, r"train\.tsv has no rows"),
        (CLEAN.replace("\t1", "\t0"), CLEAN, "every training row has the label `0`"),
        (CLEAN.replace("\t1", "\tyes"), CLEAN, "Set `positive`"),
    ],
)
def test_a_bad_table_is_reported_with_its_place(tmp_path, train, test, message):
    with pytest.raises(UserError, match=message):
        cbd(tmp_path, train, test)


def test_odd_rows_are_kept_and_pointed_out(tmp_path, caplog):
    rows = [*reviews(20, 0), ("", 1), ("Total", 9)]
    write(tmp_path / "train.tsv", table("text label", rows))
    write(tmp_path / "test.tsv", table("text label", rows[:2]))
    assert len(load("dbrd", tmp_path).train) == 22
    assert "train.tsv, line 22: a text is empty" in caplog.text
    assert "train.tsv, line 23: no other row has the label `9`" in caplog.text


def test_numbers_take_a_decimal_comma_unless_it_is_ambiguous(tmp_path):
    write(tmp_path / "test.csv", "text;rating\na;1\n")
    write(tmp_path / "train.csv", "text;rating\na;4,5\nb;2\n")
    assert pairs(load("allegro-reviews", tmp_path).train) == [("a", 4.5), ("b", 2.0)]
    for bad in "1,234", "nan", "good":
        write(tmp_path / "train.csv", f"text;rating\na;{bad}\n")
        with pytest.raises(UserError, match=f"line 2: .*`{bad}`"):
            load("allegro-reviews", tmp_path)


def test_a_spreadsheets_total_is_not_a_rating(tmp_path):
    rows = [(f"text {number}", number % 5 + 1) for number in range(10)]
    assert load("allegro-reviews", write(tmp_path / "train.tsv", table("text rating", rows))).train
    with pytest.raises(UserError, match="line 12: the label 30 is the total"):
        load("allegro-reviews", write(tmp_path / "train.tsv", table("text rating", [*rows, ("Razem", 30)])))


def test_conllu_gives_only_words(tmp_path):
    text = conllu([[("10 000", "NUM", 0, "root"), ("#", "SYM", 1, "nmod:poss")]])
    extras = "# text = x\n1-2\tboth" + "\t_" * 8 + "\n" + text.rstrip() + "\n2.1\tgap" + "\t_" * 8
    (tmp_path / "x-test.conllu.gz").write_bytes(gzip.compress(extras.encode()))
    write(tmp_path / "x-dev.conllu", "\ufeff" + text.replace("\n", "\r\n"))
    write(tmp_path / "README.md", "test")
    for task, labels in {
        "pos": ("NUM", "SYM"),
        "xpos": ("num:sg", "sym:sg"),
        "parsing": ("0:root", "1:nmod:poss"),
    }.items():
        data = load(task, tmp_path)
        assert pairs(data.train) == pairs(data.scored) == [("10 000", "#", labels)]
        assert "Trained on dev" in data.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tamod\t_", "\tamod", "line 1: 9 columns"),
        ("\t2\tamod", "\t9\tamod", "line 1: the head `9`"),
        ("\t2\tamod", "\t_\tamod", "line 1: the head `_`"),
        ("\n\n", "\n", "line 5: word 5 of its sentence is numbered '1'"),
    ],
)
def test_bad_conllu_is_reported_with_its_line(tmp_path, old, new, message):
    write(treebank(tmp_path) / "nl_toy-ud-test.conllu", conllu(sentences(5, 0)).replace(old, new, 1))
    with pytest.raises(UserError, match=rf"test\.conllu, {message}"):
        load("parsing", tmp_path)


def test_a_tag_that_training_lacks_is_reported_and_still_scored(tmp_path, caplog):
    write(treebank(tmp_path) / "nl_toy-ud-test.conllu", conllu([[("kat", "NOUN", 0, "root"), ("o", "INTJ", 1, "x")]]))
    assert load("pos", tmp_path).scored[0].label == ("NOUN", "INTJ")
    assert "test.conllu, line 2: the label `INTJ`" in caplog.text


CONLL_2002 = "-DOCSTART- -DOCSTART- O\nAnna N B-PER\n# Punc O\nBelgië N B-LOC\n\n# Punc O\n"
WIKINEURAL = "0\tAnna\tB-PER\n1\t#\tO\n2\tBelgië\tB-LOC\n\n0\t#\tO\n\n"
ENTITIES = [("Anna", "#", "België", ("B-PER", "O", "B-LOC")), ("#", ("O",))]


def test_ner_column_files(tmp_path):
    for name in "ned.train", "ned.testa", "ned.testb", "esp.train":
        write(tmp_path / "2002" / name, CONLL_2002 * (1 + (name == "ned.testa")), "latin-1")
    assert pairs(load("ner", tmp_path / "2002/ned.*", encoding="latin-1").scored) == ENTITIES
    with pytest.raises(UserError, match=r"Both .*esp\.train and .*ned\.train"):
        load("ner", tmp_path / "2002", encoding="latin-1")
    write(tmp_path / "wiki/val.conllu", WIKINEURAL)
    write(tmp_path / "wiki/test.conllu", WIKINEURAL)
    assert pairs(load("ner", tmp_path / "wiki").train) == ENTITIES
    write(tmp_path / "wiki/test.conllu", WIKINEURAL.replace("B-LOC", "LOC"))
    with pytest.raises(UserError, match="line 3: `LOC` is not a tag"):
        load("ner", tmp_path / "wiki")


def test_parquet_class_numbers_become_names(tmp_path):
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-PER", "B-LOC"]))
    rows = {"tokens": [["Anna", "#", "België"], ["#"]], "ner_tags": [[1, 0, 2], [0]]}
    for name in "train-0", "train-1", "test":
        datasets.Dataset.from_dict(rows).cast_column("ner_tags", tags).to_parquet(tmp_path / f"{name}.parquet")
    data = load("ner", tmp_path)
    assert (pairs(data.train), pairs(data.scored)) == (ENTITIES * 2, ENTITIES)


def test_dbrd_in_folders_and_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "books.zip", "w") as archive:
        for name in "train/neg/1_1", "train/pos/2_5", "test/pos/3_4", "unsup/4_3", "urls":
            archive.write(write(tmp_path / f"DBRD/{name}.txt", f"boek\n{name[-1]}"), f"DBRD/{name}.txt")
        archive.writestr("__MACOSX/DBRD/test/pos/._3_4.txt", b"\xff")
    for place in "DBRD", "books.zip":
        data = load("dbrd", tmp_path / place)
        assert (pairs(data.train), pairs(data.scored)) == (
            [("boek\n1", "neg"), ("boek\n5", "pos")],
            [("boek\n4", "pos")],
        )


def test_a_damaged_or_oversized_archive_is_an_error(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "task.zip", "w") as archive:
        archive.writestr("../train.tsv", CLEAN)
    assert len(load("cbd", path).train) == 2
    assert not (tmp_path.parent / "train.tsv").exists()
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        load("cbd", path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="cut off"):
        load("cbd", path)


def test_sick_is_split_by_its_column_and_gets_full_stops(tmp_path):
    rows = [("a", "b.", "NEUTRAL", "TRAIN"), ("c", "d", "ENTAILMENT", "TRAIN"), ("e", "f", "NEUTRAL", "TRIAL")]
    header = "sentence_A sentence_B entailment_label SemEval_set"
    path = write(tmp_path / "SICK_NL.txt", table(header, [*rows, ("g?", "h", "Neutral", "TEST")]))
    assert pairs(load("sick-nl", path).scored) == [("g?", "h.", "NEUTRAL")]
    assert pairs(load("sick-nl", path, split="dev").scored) == [("e.", "f.", "NEUTRAL")]


def test_die_dat_swaps_one_word_and_splits_by_sentence():
    lines = [f"Dat is zin {n} , die data en een die-hard noemt" for n in range(500)] + ["geen van beide"]
    splits = swapped_pairs(lines * 2, ["die", "dat"])
    true = {name: {row.texts[int(row.label)] for row in rows} for name, rows in splits.items()}
    assert true["train"] | true["test"] == set(lines[:-1])
    assert not true["train"] & true["test"]
    assert 120 < len(true["test"]) < 180
    rows = splits["train"] + splits["test"]
    assert len(rows) == 2000
    assert 900 < sum(row.label == "1" for row in rows) < 1100
    for row in rows:
        changed = [{a, b} for a, b in zip(*map(str.split, row.texts), strict=True) if a != b]
        assert changed in ([{"Dat", "Die"}], [{"dat", "die"}])


def test_without_test_labels_rows_are_held_out_by_question(tmp_path):
    rows = [(f"q{n // 4}", f"a{n}", n % 2) for n in range(200)]
    data = load("dyk", write(tmp_path / "train.tsv", table("question answer target", rows)))
    assert (data.split, len(data.train), len(data.scored)) == ("held-out", 180, 20)
    assert not {row.texts[0] for row in data.train} & {row.texts[0] for row in data.scored}


def test_the_row_cap_samples_a_sorted_file(tmp_path):
    data = cbd(tmp_path, table("sentence target", sorted(reviews(200, 0))), max_rows=20)
    assert len(data.train) == 20
    assert {row.label for row in data.train} == {"0", "1"}
    assert "quick look" in data.notes[0]


def test_a_recipe_brings_tasks_of_its_own(tmp_path):
    review_task(tmp_path / "recipe/tasks")
    settings = EvaluationSettings(tasks=["reviews", "pos"], data=str(treebank(tmp_path / "ud")))
    assert [len(data.scored) for data in load_suite(settings, tmp_path / "recipe", "nl")] == [30, 20]


def test_suites_and_languages_choose_the_data():
    def chosen(language="", **settings):
        return {c.task.name: c.task.data for c in choose_tasks(EvaluationSettings(**settings), None, language)}

    assert len(chosen(suite="klej")) == 9
    assert chosen(suite="polish")["parsing"].endswith(":pl_pdb")
    assert chosen(suite="dutch")["pos"] == chosen("nl", tasks=["pos"])["pos"]
    assert chosen(suite="dutch", sources={"pos": "here"})["pos"] == "here"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"suite": "kley"}, "Did you mean `klej`"),
        ({"tasks": ["cdsc_e"]}, "Did you mean `cdsc-e`"),
        ({"tasks": ["pos"]}, "needs data"),
        ({"tasks": ["pos"], "data": "nowhere"}, "no task data at nowhere"),
        ({"tasks": ["pos"], "sources": {"poss": "x"}}, "Did you mean `pos`"),
        ({"seeds": 0}, "`seeds` is 0"),
        ({"split": "val"}, "Choose test or dev"),
        ({"encoding": "ansi-x"}, "no encoding"),
        ({"devices": ["cuda:99"]}, "no device `cuda:99`"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        check_suite(EvaluationSettings(**settings), None, "")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("kind: clasification", "Did you mean `classification`"),
        ("kind: regression\nmetric: f1", "no metric `f1`"),
        ("kind: regression\nlable: x", "Did you mean `label`"),
        ("kind: regression\ntext: [a, b, c]", "one or two columns"),
        ("kind: cloze", "`swap` takes two words"),
        ("kind: regression\nsettings: {epochs: 0}", "`epochs` is 0"),
    ],
)
def test_a_bad_task_definition_is_refused(tmp_path, lines, message):
    with pytest.raises(UserError, match=rf"reviews\.yaml.*{message}"):
        load(review_task(tmp_path, lines))


def test_damaged_files_give_only_clear_errors(tmp_path):
    rng, refused = random.Random(0), 0
    samples = {
        "cbd": CLEAN,
        "allegro-reviews": "text,rating\na,1\nb,2.5\n",
        "parsing": conllu(sentences(3, 0)),
        "ner": WIKINEURAL,
    }
    for task, text in list(samples.items()) * 40:
        content = bytearray(text.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(content))
            content[at : at + rng.randint(0, 3)] = bytes(rng.choices(b'\t\n\r ",#-_:0\x00\xff', k=rng.randint(0, 2)))
        (tmp_path / "train.txt").write_bytes(content)
        try:
            assert load(task, tmp_path / "train.txt").scored
        except UserError:
            refused += 1
    assert 40 < refused < 160


def test_pppl_reads_only_the_held_out_files_of_a_split_corpus(tmp_path):
    write(tmp_path / "text/train.txt", "gezien\n")
    assert "has seen" in load("pppl", tmp_path / "text").notes[0]
    write(tmp_path / "text/test.txt", "nieuw\n")
    assert [row.texts for row in load("pppl", tmp_path / "text").scored] == [("nieuw",)]


def test_a_swap_task_reads_the_text_of_json_lines(tmp_path):
    lines = [f"kat {number} die eet" for number in range(20)]
    data = load("die-dat", write(tmp_path / "text.jsonl", json.dumps({"id": 1, "text": "\n".join(lines)})))
    assert sorted(row.texts[int(row.label)] for row in data.train + data.scored) == sorted(lines)


def test_another_tasks_data_is_refused(tmp_path):
    for name in "train", "test":
        write(tmp_path / f"klej_polemo2.0-in/{name}.tsv", CLEAN)
        write(tmp_path / f"ner/ned.{name}", "Anna N B-PER\nziet V O\n")
    with pytest.raises(UserError, match="holds `polemo2-in`, not `polemo2-out`"):
        load("polemo2-out", tmp_path / "klej_polemo2.0-in")
    with pytest.raises(UserError, match="holds entity tags"):
        load("pos", tmp_path / "ner")


def test_a_split_column_beats_the_name_of_a_lone_file(tmp_path):
    write(
        tmp_path / "training_data.tsv",
        table("text label part", [("a", 0, "train"), ("b", 1, "train"), ("c", 1, "test")]),
    )
    task = write(tmp_path / "own.yaml", "kind: classification\ndata: training_data.tsv\nsplit_column: part\n")
    assert pairs(load(task).scored) == [("c", "1")]


def test_scored_rows_that_were_trained_on_are_noted_wherever_the_folder_lies(tmp_path):
    write(tmp_path / "dev/cbd/labels.txt", "0 1")
    assert cbd(tmp_path / "dev", CLEAN).notes == ["3 of the 3 scored rows are also training rows."]


def test_a_sentence_with_no_features_is_still_labelled(tmp_path):
    for name in "train", "test":
        write(
            tmp_path / f"ud/{name}.conllu",
            "".join(f"1\tja\t_\tX\t_\t{feats}\t0\troot\t_\t_\n\n" for feats in ("_", "A=b")),
        )
    task = write(tmp_path / "feats.yaml", "kind: tagging\ndata: ud\ntext: tokens\nlabel: feats\n")
    assert [row.label for row in load(task).scored] == [("_",), ("A=b",)]
