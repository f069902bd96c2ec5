"""Inputs that once took the parser exponential time."""

import pymysql
import pytest
from server import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("fuzz/seeds/dialect/backtracking_*")), ids=lambda path: path.name)
def test_nesting_that_makes_the_parser_backtrack_is_refused(sql, path):
    with pytest.raises(pymysql.MySQLError, match="1064"):
        sql(path.read_text())
