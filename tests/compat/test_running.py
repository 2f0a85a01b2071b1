"""`symdl run` and `install`, each in a process of its own, since they change it for good."""

import subprocess
import sys
import textwrap

import pytest

from tests.support.paths import DATA


@pytest.fixture
def python(tmp_path):
    def run(*words, **files):
        (tmp_path / "app").mkdir(exist_ok=True)
        for name, text in files.items():
            (tmp_path / "app" / f"{name}.py").write_text(textwrap.dedent(text))
        return subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_script_gets_its_arguments_neighbours_and_exit_status(python):
    main = """
        import sys, theano, neighbour
        print(__name__, sys.argv, theano.function([neighbour.x], neighbour.x * 2, mode="FAST_COMPILE")(4))
        sys.exit(3)
    """
    neighbour = "import theano.tensor as T; x = T.iscalar()"
    done = python("-m", "symdl", "run", "app/main.py", "-m", "--help", main=main, neighbour=neighbour)
    assert (done.stdout, done.returncode) == ("__main__ ['app/main.py', '-m', '--help'] 8\n", 3)


def test_a_module_gets_the_removed_aliases(python):
    main = """
        import collections, inspect, sys, numpy as np
        assert np.int is int and np.float is float and np.Inf == float("inf") and isinstance([], collections.Iterable)
        assert np.cast["float32"](0.1).dtype == np.float32
        assert inspect.getargspec(lambda a, b=1, **more: 0) == (["a", "b"], None, "more", (1,))
        print(__name__, sys.argv[1:])
    """
    assert python("-m", "symdl", "run", "-m", "app.main", "-q", main=main).stdout == "__main__ ['-q']\n"


def test_only_install_patches(python):
    main = """
        import collections, sys, numpy as np
        finders = list(sys.meta_path)
        import symdl, symdl.compat
        assert sys.meta_path == finders and "int" not in vars(np) and not hasattr(collections, "Iterable")
        symdl.compat.install()
        symdl.compat.install()
        import theano
        print(theano.shared is symdl.shared, np.int, len(sys.meta_path) - len(finders))
    """
    assert python("app/main.py", main=main).stdout == "True <class 'int'> 1\n"


def test_shared_variables_that_theano_pickled_load(python):
    # Theano 1.0.5 wrote this list, whose first and last items are one variable.
    main = """
        import pickle, sys, theano
        w, count, strict, again = pickle.load(open(sys.argv[1], "rb"))
        assert again is w and w.tag.role == "weight" and strict.strict and not w.strict
        theano.function([], updates=[(count, count + 1)], mode="FAST_COMPILE")()
        for v in (w, count, strict, pickle.loads(pickle.dumps(w))):
            print(v.name, v.dtype, v.broadcastable, v.get_value().tolist())
    """
    done = python("-m", "symdl", "run", "app/main.py", DATA / "theano_shared.pkl", main=main)
    w, count = "W float32 (True, False) [[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]]", "count int64 () 4"
    assert done.stdout.splitlines() == [w, count, "None float64 (False,) [0.5, 1.5]", w], done.stderr


def test_a_model_that_theano_pickled_whole_gives_up_its_weights(python):
    # These classes have the names and attributes that Theano's pickles hold.
    writer = """
        import pickle, sys, types, numpy as np, scipy.sparse

        def named(path, *bases, **methods):
            module, _, name = f"theano.{path}".rpartition(".")
            kind = type(name, bases, {"__module__": module, **methods})
            for part in ("theano", module):
                sys.modules.setdefault(part, types.ModuleType(part))
            return vars(sys.modules[module]).setdefault(name, kind)

        def made(path, **state):
            def sum(self): pass
            instance = named(path, sum=sum)()
            vars(instance).update(state)
            return instance

        def called(path, *arguments):
            return type("Call", (), {"__reduce__": lambda self: (named(path), arguments)})()

        def shared(path, kind, value):
            kind, tag = made(kind, broadcastable=(False, False)), made("gof.utils.scratchpad")
            held = made("gof.link.Container", type=kind, storage=[value], strict=False)
            return made(path, type=kind, container=held, name="w", tag=tag, owner=None)

        eye = np.eye(2, dtype="float32")
        old = called("sandbox.cuda.type.CudaNdarray_unpickler", 2 * eye)
        new = called("gpuarray.type.GpuArray_unpickler", 3 * eye.astype("float16"), None)
        csr = scipy.sparse.csr_matrix(eye)
        weights = [
            shared("tensor.sharedvar.TensorSharedVariable", "tensor.type.TensorType", eye),
            shared("sandbox.cuda.var.CudaNdarraySharedVariable", "sandbox.cuda.type.CudaNdarrayType", old),
            shared("gpuarray.type.GpuArraySharedVariable", "gpuarray.type.GpuArrayType", new),
            shared("sparse.sharedvar.SparseTensorSharedVariable", "sparse.type.SparseType", csr),
        ]
        add = made("tensor.elemwise.Elemwise", scalar_op=made("scalar.basic.Add"))
        y = made("tensor.var.TensorVariable", name="y")
        y.signature = named("tensor.var.TensorConstantSignature", tuple)([1, 2])
        y.owner = made("gof.graph.Apply", op=add, inputs=weights, outputs=[y])
        weights[0].default_update = y
        inputs = [made("compile.io.In", variable=x) for x in (y, *weights)]
        maker = made("compile.function_module.FunctionMaker", inputs=inputs)
        f = called("compile.function_module._constructor_Function", maker, [], [])
        for protocol in (0, 2, 4):
            with open(f"model{protocol}.pkl", "wb") as file:
                pickle.dump([y, f, weights, y.sum, named("tensor.nnet.nnet.relu")], file, protocol)
    """
    main = """
        import _pickle, pickle, theano
        for protocol, load in [(0, pickle.load), (2, _pickle.load), (4, lambda file: pickle._Unpickler(file).load())]:
            y, f, weights, _, relu = load(open(f"model{protocol}.pkl", "rb"))
            assert f.get_shared() == weights and relu is theano.tensor.nnet.relu
            total = theano.function([], sum(weights[:3]) + weights[3].toarray(), mode="FAST_COMPILE")()
            print(total.dtype, total.tolist())
        assert not hasattr(theano.tensor, "DimShuffle")
        theano.function([], y)
    """
    done = python("app/writer.py", writer=writer)
    assert not done.returncode, done.stderr
    done = python("-m", "symdl", "run", "app/main.py", main=main)
    assert done.stdout.splitlines() == ["float32 [[7.0, 0.0], [0.0, 7.0]]"] * 3, done.stderr
    assert "build the model again" in done.stderr


def test_hdf5_attributes_are_read_as_they_were_written(python):
    pytest.importorskip("h5py")
    main = """
        import h5py
        with h5py.File("model.h5", "w") as file:
            file.attrs.update(a=b"caf\\xc3\\xa9", b="text", c=[b"x", b"yz"], d=[1, 2])
            print(file.attrs["a"], repr(file.attrs["b"]), file.attrs["c"].tolist(), file.attrs["d"])
    """
    done = python("-m", "symdl", "run", "app/main.py", main=main)
    assert done.stdout == "b'caf\\xc3\\xa9' 'text' [b'x', b'yz'] [1 2]\n", done.stderr


@pytest.mark.parametrize(
    ("code", "is_python_2"),
    [("print 'cost', 1", True), ("import old", True), ("import cPickle", True), ("xrange(3)", True), ("x = (", False)],
)
def test_python_2_is_recognised(python, code, is_python_2):
    done = python("-m", "symdl", "run", "app/main.py", main=code, old="raise ValueError, 'old'")
    assert done.returncode == 1
    assert ("looks like Python 2" in done.stderr and "2to3" in done.stderr) == is_python_2
    assert "runpy" not in done.stderr


def test_a_missing_script_is_named(python):
    done = python("-m", "symdl", "run", "absent.py")
    assert done.returncode == 2
    assert "there is no file 'absent.py'" in done.stderr
