import unittest

from limiter import Limiter


class LimiterTest(unittest.TestCase):
    def test_the_window_slides_and_refusals_do_not_count(self) -> None:
        limiter = Limiter(2, 10)
        allowed = [now for now in (0, 5, 6, 9.9, 10, 11, 15) if limiter.allow("a", now)]
        self.assertEqual(allowed, [0, 5, 10, 15])

    def test_keys_are_independent(self) -> None:
        limiter = Limiter(1, 10)
        self.assertTrue(limiter.allow("a", 0) and limiter.allow("b", 0))
        limiter.reset("a")
        limiter.reset("unknown")
        self.assertEqual([limiter.allow(key, 1) for key in "ab"], [True, False])

    def test_the_limit_is_positive(self) -> None:
        self.assertRaises(ValueError, Limiter, 0, 10)
