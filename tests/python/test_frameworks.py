# SPDX-License-Identifier: Apache-2.0
"""The frameworks on the CPU. tests/gpu/test_python.py has them on a GPU."""

import framework_cases
import in_place_cases
import model_cases

import gpuwire


class NumPy(framework_cases.ArrayCases):
    def test_unusual_arrays(self):
        numpy, remote = self.xp, self.offer(bytearray(range(16)))
        for dtype in ("U2", "M8[s]", ">i4", "i4,f4", framework_cases.need("ml_dtypes").bfloat16):
            array = numpy.zeros(16, "uint8").view(dtype)
            remote.get(array).wait()
            self.assertEqual(array.tobytes(), bytes(range(16)))
        for dtype in (object, [("a", object)]):
            self.assertRaisesRegex(ValueError, "references", remote.get, numpy.zeros(2, dtype))
        frozen = numpy.zeros(16, "uint8")
        frozen.flags.writeable = False
        self.assertRaises(gpuwire.AccessError, remote.get, frozen)
        layout = self.peer.layout([frozen], [remote], 1)
        self.assertRaisesRegex(ValueError, ">i4", layout.put, [0], numpy.ones(1, ">i4"))

    def test_records_in_a_set_must_have_the_same_fields(self):
        numpy, fields = self.xp, [("reward", "f4"), ("action", "i4")]
        self.owner.expose_tensors("set", {"x": numpy.array([(1.5, 7)], fields)})
        remote, near = self.peer.lookup_tensors("set"), numpy.zeros(1, fields).view(numpy.recarray)
        remote.get({"x": near}).wait()
        self.assertEqual(near.tolist(), [(1.5, 7)])
        noted = [fields[0], ("action", numpy.dtype("i4", metadata={"note": object()}))]
        remote.get({"x": numpy.zeros(1, noted)}).wait()
        nested = [("reward", [("half", "f2", (2,))]), fields[1]]
        moved = {"names": ["reward", "action"], "formats": ["f4", "i4"], "offsets": [4, 0]}
        for dtype in (fields[::-1], [("reward", ">f4"), fields[1]], moved, nested, "V8"):
            other = {"x": numpy.zeros(1, dtype)}
            self.assertRaisesRegex(ValueError, "reward.* at the peer", remote.get, other)

    def test_a_registered_array_is_not_resized(self):
        array = self.xp.zeros(16, "uint8")
        self.offer(array)
        self.assertRaises(ValueError, array.resize, 1 << 20, refcheck=False)

    def test_offsets_in_a_buffer_may_be_numpy_integers(self):
        buffer, one = gpuwire.Buffer(4, "host"), self.xp.int32(1)
        buffer.write(b"ab", one)
        self.assertEqual(buffer.read(one, one), b"a")

    def test_a_real_dlpack_producer(self):
        class Hidden:
            def __init__(self, array):
                self.__dlpack__ = array.__dlpack__

        array, remote = self.xp.zeros((2, 2), "float32"), self.offer(bytearray(range(16)))
        remote.get(Hidden(array)).wait()
        self.assertEqual(array.tobytes(), bytes(range(16)))
        remote.get(Hidden(array.T)).wait()
        self.assertEqual(array.T.tobytes(), bytes(range(16)))
        array.flags.writeable = False
        self.assertRaises(gpuwire.AccessError, remote.get, Hidden(array))


class PyTorch(framework_cases.TorchCases):
    pass


class PyTorchModels(model_cases.ModelCases):
    pass


class PyTorchInPlace(in_place_cases.InPlaceCases):
    pass


class Jax(framework_cases.JaxCases):
    pass
