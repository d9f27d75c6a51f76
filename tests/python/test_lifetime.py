# SPDX-License-Identifier: Apache-2.0
"""Misuse gives an exception, never a crash or freed memory in use."""

import gc
import itertools
import logging
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from support import LIMIT_S, LOOPBACK, Bytes, Case, wait_for

import gpuwire


class Lifetime(Case):
    def test_a_region_keeps_its_object_and_stops_it_moving(self):
        self.pair()
        data = Bytes(8)
        region, alive = self.node.register(data), weakref.ref(data)
        self.assertRaises(BufferError, data.extend, b"more")
        del data
        self.assertIsNotNone(alive())
        del region
        self.assertIsNone(alive())

    def test_an_array_that_refers_to_what_keeps_it_is_freed(self):
        self.pair()
        remote = self.offer(bytearray(8))
        for keeper in (
            self.node.register,
            lambda data: gpuwire.Node().register(data),
            remote.prepare,
            lambda data: (region := self.node.register(data), remote.prepare(region)),
            lambda data: self.peer.layout([data], [remote], 4),
        ):
            data = Bytes(8)
            data.keeper, alive = keeper(data), weakref.ref(data)
            del data
            gc.collect()
            self.assertIsNone(alive())
        data = Bytes(8)
        data.request, alive = remote.get(data), weakref.ref(data)
        del data
        wait_for(lambda: self.peer.notify().wait() or alive() is None)  # a later call releases it

    def test_such_an_array_stays_while_it_is_exposed_or_in_use(self):
        remote = self.stalled()
        exposed, moving = Bytes(8), Bytes(4096)
        exposed.region = self.node.expose("x", exposed)
        moving.list = remote.prepare(moving)
        request, alive = moving.list.get(), [weakref.ref(exposed), weakref.ref(moving)]
        del exposed, moving
        gc.collect()
        self.assertEqual([each().__class__ for each in alive], [Bytes, Bytes])
        self.resume()
        request.wait()
        self.assertEqual(alive[1](), b"\7" * 4096)
        gc.collect()
        self.assertEqual([each() is None for each in alive], [False, True])

    def test_frozen_objects_are_listed_and_nothing_else_is_frozen(self):
        script = """
            import weakref
            from gpuwire._collector import instances_of
            class Cycle:
                def __init__(self):
                    self.itself = self
            old = Cycle()
            gc.freeze()
            new = Cycle()
            print(len(instances_of(Cycle)), gc.isenabled())
            alive = weakref.ref(old), weakref.ref(new)
            del old, new
            gc.collect()
            print(*(each() is not None for each in alive))
        """
        self.assertEqual(self.finish(self.script(script)), "2 True\nTrue False\n")

    def test_what_is_exposed_or_connected_stays_though_dropped(self):
        self.pair()
        data, found = Bytes(b"kept"), bytearray(4)
        alive = weakref.ref(data)
        self.owner.expose("x", data)
        self.owner.next_event()
        del data
        gc.collect()
        self.peer.lookup("x").get(found).wait()
        self.assertEqual(found, b"kept")
        self.owner.close()
        self.assertIsNone(alive())

    def test_a_dropped_request_keeps_its_memory_until_it_ends(self):
        remote = self.stalled()
        data, listed = Bytes(4096), Bytes(4096)
        alive = [weakref.ref(data), weakref.ref(listed)]
        remote.get(data)
        with remote.prepare(listed) as prepared:
            prepared.get()
        remote.close()
        del data, listed
        self.assertRaises(gpuwire.PendingError, self.node.next_event, 0)
        self.assertTrue(all(each() is not None for each in alive))
        self.resume()
        self.peer.notify(fence=True).wait()
        self.assertEqual([each() for each in alive], [None, None])

    def test_dropped_requests_do_not_fill_the_queue(self):
        self.pair(max_requests=64)
        remote, data = self.offer(bytearray(8)), bytearray(8)
        for _ in range(20):
            for _ in range(50):
                remote.get(data)
            self.peer.notify(fence=True).wait()
        data.clear()

    def test_a_region_in_use_says_so_and_keeps_its_object(self):
        remote, data = self.stalled(), bytearray(4096)
        region = self.node.register(data)
        request = remote.get(region)
        self.assertRaisesRegex(gpuwire.BusyError, "requests of this node", region.close, 0.01)
        self.assertRaises(BufferError, data.clear)
        request.cancel()
        region.close()
        data.clear()

    def stopped_writer(self, address):
        other = self.script(f"""
            remote = gpuwire.Node().connect({address!r}).lookup("x")
            request = remote.put(bytes(8))
            request.wait()
            print(request.info.path)
            sys.stdin.read()
        """)
        if other.stdout.readline() != "direct\n":
            self.skipTest("this kernel forbids cross-memory attach")
        other.send_signal(signal.SIGSTOP)
        os.waitpid(other.pid, os.WUNTRACED)
        return other

    def test_memory_that_a_stopped_peer_may_reach_outlives_the_node(self):
        owner, data = self.open(transport="local"), Bytes(8)
        alive = weakref.ref(data)
        region = owner.expose("x", data, "rw")
        self.stopped_writer(owner.listen(LOOPBACK))
        self.assertRaises(gpuwire.BusyError, region.close, 0.01)
        del data, region
        owner.close()
        self.assertIsNotNone(alive())

    def everything(self):
        self.pair()
        remote, region = self.offer(bytearray(8)), self.node.register(bytearray(8))
        listed, layout = remote.prepare(region), self.peer.layout([region], [remote], 4)
        request = listed.get()
        uses = {
            self.node: lambda: self.node.register(bytearray(1)),
            self.peer: self.peer.notify,
            region: lambda: remote.get(region),
            remote: lambda: remote.get(bytearray(8)),
            listed: listed.put,
            layout: lambda: layout.get([0], [1]),
        }
        return uses, request

    def test_closing_in_any_order_then_using_raises(self):
        for order in itertools.islice(itertools.permutations(range(6)), 0, None, 23):
            uses, request = self.everything()
            for index in order:
                closed = list(uses)[index]
                closed.close()
                closed.close()
                self.assertTrue(closed.closed and repr(closed))
                self.assertRaises(gpuwire.ClosedError, uses[closed])
                for use in list(uses.values())[1:]:
                    with suppress(gpuwire.ClosedError, gpuwire.StaleError, gpuwire.PeerError):
                        use().wait()
            for use in (request.wait, request.cancel, request.done, self.node.fileno):
                self.assertRaisesRegex(gpuwire.ClosedError, "node is closed", use)
            self.doCleanups()

    def test_a_node_in_a_cycle_is_closed_by_the_collector(self):
        owner, node = self.open(), gpuwire.Node()
        owner.expose("x", bytearray(1 << 20))
        remote = node.connect(owner.listen(LOOPBACK)).lookup("x")
        owner.next_event()
        cycle = [node, remote, remote.get(bytearray(1 << 20)), node.expose("y", bytearray(1))]
        cycle.append(cycle)
        del node, remote, cycle
        gc.collect()
        self.assertIsInstance(owner.next_event(LIMIT_S), gpuwire.Gone)

    def test_a_close_ends_every_wait_of_other_threads(self):
        request = self.stalled(timeout=2 * LIMIT_S).get(bytearray(4096))
        waits = (
            request.wait,
            lambda: gpuwire.wait_any([request]).wait(),
            self.node.next_notification,
            lambda: self.peer.lookup("x"),
            lambda: self.node.connect(self.address),
        )
        with ThreadPoolExecutor(len(waits) + 1) as pool:
            waiting = [pool.submit(wait) for wait in waits]
            time.sleep(0.2)
            pool.submit(self.node.close)
            self.node.close()
            for each in waiting:
                self.assertIsInstance(each.exception(LIMIT_S), gpuwire.Error)

    def test_threads_may_use_and_close_at_random(self):
        def churn(calls, stop, errors):
            while not stop.is_set():
                for call in calls:
                    try:
                        call()
                    except gpuwire.Error:
                        pass
                    except BaseException as error:
                        errors.append(error)

        quiet = logging.NullHandler()  # the dropped requests fail
        logging.getLogger("gpuwire").addHandler(quiet)
        self.addCleanup(logging.getLogger("gpuwire").removeHandler, quiet)
        for turn in range(12):
            (uses, _), stop, errors = self.everything(), threading.Event(), []
            node, owner, address = self.node, self.owner, self.owner.address
            peers = (
                lambda node=node, address=address: node.connect(address).close(),
                lambda owner=owner: owner.next_event(0).peer.close(),
            )
            jobs = [list(uses.values()), list(uses.values()), peers, peers]
            threads = [threading.Thread(target=churn, args=(job, stop, errors)) for job in jobs]
            for thread in threads:
                thread.start()
            time.sleep(0.01)
            for each in (*list(uses)[turn % 6 :], owner, node):
                each.close()
            stop.set()
            for thread in threads:
                thread.join()
            self.assertEqual(errors, [])

    def test_ctrl_c_ends_every_wait(self):
        self.stalled()
        self.resume()
        process = self.script(f"""
            import signal, tempfile
            node = gpuwire.Node(transport="tcp", timeout=9999)
            peer = node.connect({self.address!r})
            remote, region = peer.lookup("x"), node.register(bytearray(4096))
            node.listen({LOOPBACK!r})
            print(), input()
            request = remote.get(region)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.environ.update(RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
            with node, tempfile.TemporaryDirectory() as folder:
                for wait in (request.wait, node.next_event, region.close,
                             lambda: peer.lookup("x"), lambda: node.connect({self.address!r}),
                             lambda: node.join(folder=folder)):
                    try:
                        threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT)).start()
                        wait()
                    except KeyboardInterrupt:
                        print("interrupted")
        """)
        process.stdout.readline()
        self.other.send_signal(signal.SIGSTOP)
        os.waitpid(self.other.pid, os.WUNTRACED)
        print(file=process.stdin, flush=True)
        self.assertEqual(self.finish(process), "interrupted\n" * 6)

    def test_a_close_withdraws_regions_though_a_join_goes_on(self):
        process = self.script(f"""
            import tempfile
            os.environ.update(RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
            owner, data, node = gpuwire.Node(), bytearray(1), gpuwire.Node()
            owner.expose("x", data, "rw")
            remote = node.connect(owner.listen({LOOPBACK!r})).lookup("x")
            over = False
            def close():
                while not os.listdir(folder) and not over:
                    time.sleep(0.01)
                owner.close()
                try:
                    remote.put(b"x").wait()
                except gpuwire.Error:
                    print("refused")
            with tempfile.TemporaryDirectory() as folder:
                (closer := threading.Thread(target=close)).start()
                try:
                    owner.join(folder=folder, timeout=1)
                except (gpuwire.ClosedError, gpuwire.DeadlineError):
                    over = True
                    closer.join()
                    print(data.pop())
        """)
        self.assertEqual(self.finish(process), "refused\n0\n")

    def test_regions_that_were_busy_are_freed_once_though_a_join_goes_on(self):
        source = f"""
            import signal, tempfile
            os.environ.update(RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
            node = gpuwire.Node(transport="local")
            region = node.expose("x", bytearray(8), "rw")
            print(node.listen({LOOPBACK!r}))
            other = int(input())
            def join():
                try:
                    node.join(folder=folder, timeout=9999)
                except gpuwire.Error:
                    pass
            with tempfile.TemporaryDirectory() as folder:
                threading.Thread(target=join, daemon=True).start()
                while not os.listdir(folder):
                    time.sleep(0.01)
                threading.Timer(0.1, os.kill, (other, signal.SIGCONT)).start()
                node.close()
                region.close()
                node.close()
        """
        spoil = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
        owner = self.script(source, env={**os.environ, **spoil})
        other = self.stopped_writer(owner.stdout.readline().strip())
        print(other.pid, file=owner.stdin, flush=True)
        self.finish(owner)

    def test_a_signal_handler_may_close_the_node(self):
        process = self.script("""
            import signal
            owner, node, peer = pair()
            signal.signal(signal.SIGALRM, lambda *_: node.close())
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                node.next_event()
            except gpuwire.ClosedError as error:
                print(error)
        """)
        self.assertEqual(self.finish(process), "the node is closed\n")

    def test_a_forked_child_cannot_use_or_harm_its_parents_node(self):
        process = self.script("""
            import warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            owner, node, peer = pair()
            owner.expose("x", b"parent")
            remote, found = peer.lookup("x"), bytearray(6)
            if os.fork() == 0:
                try:
                    remote.get(found)
                except gpuwire.ClosedError as error:
                    print(error)
                node.close()
                owner, node, peer = pair()
                peer.notify().wait()
                sys.exit()
            assert os.wait()[1] == 0
            remote.get(found).wait()
            print(found.decode())
        """)
        self.assertRegex(self.finish(process), "^the node belongs to .* forked this one\nparent\n$")

    def test_exit_is_quiet_with_requests_in_flight_and_threads_waiting(self):
        process = self.script("""
            owner, node, peer = pair(transport="tcp")
            owner.expose("x", bytearray(1 << 24), "rw")
            remote = peer.lookup("x")
            threading.Thread(target=node.next_notification, daemon=True).start()
            requests = [remote.get(bytearray(1 << 24)) for _ in range(4)]
            sys.exit(0)
        """)
        self.assertEqual(self.finish(process), "")

    def test_nothing_leaks(self):
        self.pair()
        before = len(os.listdir("/proc/self/fd"))
        for _ in range(5):
            node, data = gpuwire.Node(), Bytes(8)
            alive = weakref.ref(data)
            node.expose("x", data)
            node.connect(self.owner.address).notify()
            del node, data
            self.assertIsNone(alive())
        wait_for(lambda: len(os.listdir("/proc/self/fd")) <= before)
