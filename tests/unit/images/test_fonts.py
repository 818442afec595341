from pathlib import Path

import matplotlib

from glyphline.images.fonts import font_with


def test_a_font_installed_after_matplotlib_listed_them_is_found(installed_fonts):
    only = str(Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf"))
    installed_fonts.append(only)
    assert font_with("a").fname == only
