# SPDX-License-Identifier: Apache-2.0
"""Passing a waiter that an outside process keeps from its cards."""

from box import HASTY, JOB, Box, main, read_line, read_until, wait_for

HOUR_MS, ANY = 3_600_000, -1


class Backfill(Box):
    def setUp(self):
        super().setUp()
        self.install("cuda", 3)

    def large(self, *words):
        """A waiter for every card, under a clock that `skip` moves on."""
        process = self.start(HASTY, "run", "--gpus=all", *words, *JOB)
        self.assertIn("waiting", read_line(process.stderr))
        return process

    def await_offers(self, *offers):
        wait_for(lambda: [w["backfill_ms"] for w in self.status()["queue"]] == [*offers], offers)

    def test_short_jobs_pass_at_once_and_any_job_later(self):
        outsider = self.outsider(0, "12G")
        large = self.large("--memory=8G")
        self.await_offers(HOUR_MS)
        self.assertIn("lets jobs pass whose --time is at most 1h", self.gpuwire("status")[0])
        self.assertTrue(self.tries("-n2", "--time=1h"))
        self.assertFalse(self.tries("--time=61m"))
        self.assertFalse(self.tries("--time=1m", "--grace=2h"))
        self.assertFalse(self.tries("--time=1m", "--gpus=0", "--memory=1G"))
        gg = self.start(self.build / "gg", "1", "1", "1", "true")
        self.assertIn("started with 'gpuwire run' and its --time", read_line(gg.stderr))
        gg.kill()
        gg.wait()
        endless = self.waiter()
        self.assertIn("--time is at most 1h", endless.said)
        # That one is stalled too, and so is no obstacle either.
        self.await_offers(HOUR_MS, HOUR_MS)
        self.assertTrue(self.tries("--time=1m"))
        self.skip(600)
        self.finish(self.running(endless))
        self.await_offers(ANY)
        outsider.terminate()
        self.running(large)

    def test_nobody_passes_once_the_outsider_has_gone_nor_at_its_next_visit(self):
        outsider = self.outsider(0)
        large = self.large()
        self.await_offers(HOUR_MS)
        passer = self.job("--time=1h")
        outsider.terminate()
        self.await_offers(None)
        small = self.waiter("--time=1m")

        outsider = self.outsider(0)
        wait_for(lambda: self.states()[0] == "in use", "its return")
        self.finish(passer)
        read_until(large.stderr, b"queue; cuda:0 in use\n")
        self.skip(500)
        self.assertFalse(self.tries("--time=1m"))
        self.await_offers(None, None)
        outsider.terminate()
        self.finish(self.running(large))
        self.running(small)

    def test_a_hold_stalls_a_waiter_too_so_its_owner_can_add_cards(self):
        self.hold("--gpus=0", "--memory=1G")
        other = self.start(self.program, "hold", "-n3", "--memory=1G", "--time=1h")
        self.assertIn("waiting", read_line(other.stderr))
        self.job("-n2", "--time=1h")
        self.assertEqual(self.states(), ["claimed", "claimed", "idle"])


if __name__ == "__main__":
    main()
