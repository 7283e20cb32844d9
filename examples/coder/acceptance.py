"""What the model's solution.py must pass. Put your own tests in their place."""

import unittest

from solution import slugify


class Slugs(unittest.TestCase):
    def test_words_are_joined_by_hyphens(self):
        self.assertEqual(slugify("Hello,  World!"), "hello-world")

    def test_accents_are_dropped(self):
        self.assertEqual(slugify("Crème brûlée"), "creme-brulee")
