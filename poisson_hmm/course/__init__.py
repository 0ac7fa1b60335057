"""The course: the lessons' self-checks, their student edition, and their handouts."""
