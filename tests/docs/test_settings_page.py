from tests.support import settings_table


def test_the_page_lists_every_setting_as_the_code_has_it():
    assert settings_table.PAGE.read_text() == settings_table.page(), "run `make docs`"
