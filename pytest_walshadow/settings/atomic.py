from pytest_walshadow.atomic import replace_file as replace_file  # TEMPORARY ALIAS
