"""Tables: finding one in a file, the role of each column, and its rows on a clock."""
