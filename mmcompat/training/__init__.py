"""One train or test run: its state, how it resumes and saves, and what it does around each step."""
