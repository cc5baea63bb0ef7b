"""Laying out: joins the packages' file tables, and adds the files that no package brings."""
