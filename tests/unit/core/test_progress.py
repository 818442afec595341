from glyphline.core.progress import _line_printer


def test_a_log_gets_a_line_now_and_then_with_the_time_left(capsys):
    seconds = iter([0, 5, 30, 31, 120])
    update = _line_printer("reading", 100, lambda: next(seconds))
    for done in (4, 25, 26, 100):
        update(done)
    assert capsys.readouterr().err == "reading 25/100  1:30 left\nreading 100/100  0:00 left\n"
