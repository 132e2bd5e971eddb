"""Tables in CSV, JSON Lines or Parquet, as programs write them and as spreadsheets save them.

Nothing here knows what the columns mean.
"""

from perfmodel.tabular.reading import read_table
from perfmodel.tabular.table import Table

__all__ = ["Table", "read_table"]
