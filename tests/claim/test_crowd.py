# SPDX-License-Identifier: Apache-2.0
"""200 claimants on 8 GPUs, with random kills and stops, behind holds and an outside process."""

import os
import random
import signal
import subprocess
import time

from box import LIMIT_S, Box, main, wait_for

# Each job signs for its cards, and looks whether the last one to sign still lives. It uses only
# what the shell has built in, so that it is one process.
JOB = """
count=0 IFS=,
for card in $CUDA_VISIBLE_DEVICES; do
    echo $$ >> $card
    while read pid; do [ $pid = $$ ] && break; last=$pid; done < $card
    if read stat 2>&- < /proc/${last:-none}/stat; then
        case $stat in *") "[ZX]" "*) ;; *) echo $card $stat >> overlaps ;; esac
    fi
    count=$((count + 1)) last=
done
echo $count > got.$1
exec sleep 0.03
"""


class Crowd(Box):
    def claimant(self, number, draw):
        count = draw.choice((1, 1, 1, 1, 2, 2, 3, 5))
        words = ["-n", count]
        if draw.random() < 0.4:
            words += ["--gpus", ",".join(map(str, draw.sample(range(8), draw.randint(count, 8))))]
        if number == 0:
            count, words = 1, ["--time=1h"]
        elif draw.random() < 0.3:
            words.append("--time=1h")
        quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        env = {"FAKE_REVERSED": draw.choice("01")}
        process = self.start(
            self.program, "run", "-q", *words, "sh", "-c", JOB, "sh", number, env=env, **quiet
        )
        process.count = count
        return process

    def test_never_two_on_a_card_and_all_that_live_finish(self):
        draw = random.Random(int(os.environ.get("GPUWIRE_TEST_SEED", "6")))
        self.install("cuda", 8)
        outsider = self.outsider(7)
        gate = self.job("-n7")
        large = self.waiter("-n8", command=("sh", "-c", JOB, "sh", "large"))
        crowd = [self.claimant(0, draw)]
        wait_for(lambda: len(list(self.claims.glob("wait.*"))) == 2, "the first to queue")
        # The crowd takes each of these over, once it has had its turn.
        holds = []
        for number in range(1, 200):
            crowd.append(self.claimant(number, draw))
            if number % 40 == 0:
                holds.append(self.start(self.program, "hold", "-n3", "--memory=1M", "--time=1h"))
        wait_for(lambda: len(list(self.claims.glob("wait.*"))) == 205, "everyone to queue")
        self.finish(gate)
        # The first of the crowd can only be one that passes the large waiter.
        wait_for(lambda: list(self.folder.glob("got.*")), "backfill")
        self.assertIsNone(large.poll())
        outsider.terminate()

        killed = set()
        for _ in range(120):
            living = [process for process in crowd if process.poll() is None]
            if not living:
                break
            # Mostly near the head, where they are claiming or running.
            victim = draw.choice(living[: draw.choice((4, 4, 200))])
            if draw.random() < 0.4:
                killed.add(victim)
                draw.choice((os.kill, os.killpg))(victim.pid, signal.SIGKILL)
            else:
                os.killpg(victim.pid, signal.SIGSTOP)
                time.sleep(draw.random() / 20)
                os.killpg(victim.pid, signal.SIGCONT)
            time.sleep(0.02)

        for number, process in enumerate(crowd):
            if process in killed:
                process.wait(LIMIT_S)
            else:
                self.finish(process)
                self.assertEqual((self.folder / f"got.{number}").read_text(), f"{process.count}\n")
        self.assertFalse((self.folder / "overlaps").exists())
        self.assertTrue(0 < len(killed) < 100)
        self.finish(large)
        self.assertEqual((self.folder / "got.large").read_text(), "8\n")
        self.gpuwire("run", "-n8", "true")
        for hold in holds:
            self.assertIn("letting go", self.finish(hold)[1])
        # The jobs were short, so the cards that they took over are still claimed.
        self.start(self.program, "release").communicate(timeout=LIMIT_S)
        wait_for(
            lambda: not [*self.claims.glob("claim.*"), *self.claims.glob("wait.*")], "no files"
        )


if __name__ == "__main__":
    main()
