"""Events as tables. SQLite takes a whole batch's JSON apart in one statement, so no frame costs any Python."""
