# Each directory below builds one kind of test.
