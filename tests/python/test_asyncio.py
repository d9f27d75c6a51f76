# SPDX-License-Identifier: Apache-2.0
import asyncio
import os
import threading
import unittest

from support import LOOPBACK, Case, noise, wait_for

import gpuwire


class Asyncio(Case):
    def test_a_whole_exchange_is_awaited(self):
        owner, node = self.open(transport="tcp"), self.open()
        owner.expose("x", noise(1 << 16))
        owner.expose_tensors("set", {"a": b"first", "b": b"second"})
        copies = [bytearray(1 << 16) for _ in range(200)]
        tensors = {"a": bytearray(5), "b": bytearray(6)}

        async def exchange():
            notes = asyncio.gather(*(owner.next_notification_async() for _ in range(2)))
            peer = await node.connect_async(owner.listen(LOOPBACK))
            remote = await peer.lookup_async("x")
            await asyncio.gather(*(remote.get(copy) for copy in copies))
            await (await peer.lookup_tensors_async("set")).get(tensors, notification=b"1")
            await peer.notify(b"2")
            with self.assertRaises(gpuwire.NotFoundError):
                await peer.lookup_async("y")
            with self.assertRaises(gpuwire.PendingError):
                await node.next_event_async(0.01)
            return {note.data for note in await notes}

        self.assertEqual(asyncio.run(exchange()), {b"1", b"2"})
        self.assertEqual(copies, [noise(1 << 16)] * 200)
        self.assertEqual(tensors, {"a": b"first", "b": b"second"})
        wait_for(lambda: not any(t.name.startswith("gpuwire-a") for t in threading.enumerate()))

    def test_slow_requests_hold_up_neither_the_loop_nor_others(self):
        remote = self.stalled()

        async def exchange():
            slow = []
            for _ in range(40):
                slow.append(asyncio.ensure_future(remote.get(bytearray(4096))))
                await asyncio.sleep(0.001)
            with self.assertRaises(gpuwire.DeadlineError):
                await remote.get(bytearray(4096), timeout=0.05)
            self.assertFalse(any(task.done() for task in slow))
            self.assertLess(threading.active_count(), 20)
            self.resume()
            await asyncio.gather(*slow)

        asyncio.run(exchange())

    def test_cancelling_the_task_cancels_the_request(self):
        request = self.stalled().get(bytearray(4096))
        with self.assertRaises(asyncio.TimeoutError):
            asyncio.run(asyncio.wait_for(request, 0.02))
        self.assertRaises(gpuwire.CancelledError, request.wait)

    def test_a_task_that_is_cancelled_before_it_runs_ends_its_request(self):
        remote = self.stalled()

        async def at_once(future):
            future.cancel()
            await future

        async def exchange():
            for start in (
                lambda request: asyncio.wait_for(request, 0),
                lambda request: at_once(asyncio.ensure_future(request)),
                lambda request: at_once(asyncio.create_task(request)),
                lambda request: at_once(asyncio.gather(request, request)),
            ):
                for request in remote.get(bytearray(4096)), remote.put(bytearray(4096)):
                    with self.assertRaises((asyncio.TimeoutError, asyncio.CancelledError)):
                        await start(request)
                    self.assertRaises(gpuwire.CancelledError, request.wait, 0)

        asyncio.run(exchange())

    def test_a_cancelled_gather_ends_after_all_its_requests(self):
        remote = self.stalled()

        async def exchange():
            for timeout in 0, 0.02:
                # A put to a silent peer takes longer to end than a get.
                requests = [post(bytearray(4096)) for post in (remote.get, remote.put, remote.get)]
                await asyncio.sleep(0.02)
                with self.assertRaises(asyncio.TimeoutError):
                    await asyncio.wait_for(asyncio.gather(*requests), timeout)
                self.assertEqual([request.done() for request in requests], [True] * 3)

        asyncio.run(exchange())

    def test_several_tasks_may_await_one_request(self):
        request = self.stalled().get(data := bytearray(4096))

        async def exchange():
            tasks = [asyncio.ensure_future(request) for _ in range(2)]
            await asyncio.sleep(0.01)
            self.resume()
            self.assertEqual(await asyncio.gather(*tasks, request), [None] * 3)
            await request

        asyncio.run(exchange())
        self.assertEqual(data, b"\7" * 4096)

    @unittest.skipUnless(gpuwire.devices("cuda"), "there is no CUDA device")
    def test_a_cancelled_task_ends_only_after_its_request(self):
        source = """
            import asyncio
            owner, node, peer = pair(transport="tcp")
            owner.expose("x", bytearray(4096), "rw")
            remote, region = peer.lookup("x"), node.register(gpuwire.Buffer(4096, "cuda"))
            async def main():
                request = remote.put(region)
                task = asyncio.ensure_future(request)
                await asyncio.sleep(0.05)
                while task.cancel():
                    await asyncio.sleep(0.01)
                print(request.done())
            asyncio.run(main())
        """
        process = self.script(source, env={**os.environ, "FAKE_COPY_DELAY_US": "200000"})
        self.assertEqual(self.finish(process), "True\n")

    def test_a_close_ends_what_is_awaited(self):
        request = self.stalled().get(bytearray(4096))

        async def exchange():
            asyncio.get_running_loop().call_later(0.05, self.node.close)
            waits = (request, self.node.next_event_async(), self.node.connect_async(self.address))
            return await asyncio.gather(*waits, return_exceptions=True)

        self.assertEqual({type(each) for each in asyncio.run(exchange())}, {gpuwire.ClosedError})
