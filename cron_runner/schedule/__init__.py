"""When jobs are due. Pure: the caller says what time it is."""
