"""`audit boundary`: watching a real vendor and its clients from outside."""
