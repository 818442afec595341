from support import codes, photographs, succeeds, write_rows


def test_init_says_that_a_source_leaves_prepare_out():
    labels = photographs("photos", codes(6))
    write_rows("photos/labels.csv", [{"image": name, "text": labels[name]} for name in labels])
    said = succeeds("init --source photos -S prepare.dataset=captcha").stderr
    assert "prepare.dataset has no effect with a source of your own" in said
