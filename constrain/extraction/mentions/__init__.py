"""Find the numbers, dates and times that a text writes, and what each may mean."""
