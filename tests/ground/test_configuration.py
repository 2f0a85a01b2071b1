import pytest

from symdl.configuration import Config, change_flags, config


@pytest.fixture
def load(tmp_path):
    def config_from(file=b"", **environment):
        (tmp_path / "theanorc").write_bytes(file)
        return Config({"THEANORC": str(tmp_path / "theanorc"), **environment})

    return config_from


def test_later_sources_win(load):
    file = b"[global]\nfloatX = float32\nmode = FAST_COMPILE\ndevice = cuda\n"
    config = load(file, THEANO_FLAGS="mode=FAST_RUN,device=gpu1", SYMDL_FLAGS="device=cpu")
    assert (config.floatX, config.mode, config.device) == ("float32", "FAST_RUN", "cpu")


@pytest.mark.parametrize(
    "file",
    [
        b"\xef\xbb\xbf[global]\r\nfloatX=float32\r\n",
        b"[Global]\n  FLOATX : Float32  # for the GPU\n",
        b"floatX = 'float32'",
        b"[DEFAULT]\nfloatX = float32\n[nvcc]\nfastmath = True\n",
        b"[global]\ndevice = cpu\n   floatX = float32\n",
        b"[global]\nfloatX = float32\n\n[nvcc]\nfastmath = True\n[lib]\ncnmem = 1\n[dnn.conv]\nalgo_fwd = none\n",
        b"[blas]\nldflags = -L/opt/100%/lib -lopenblas\n[global]\nfloatX = float64\n[global]\nfloatX = float32\n",
        b"[global]\nfloatX = 32\nint_division = raise\n",
        b"[global]\nfloatX = float32\n[DEFAULT]\nfloatX = float64\n",
        b"# f\xfcr die GPU \x85\n[global]\nfloatX = float32\n",
        b"[blas]\nldflags = -L/opt/lib\n    -lopenblas\n  [global]\n  floatX =\n    float32\n",
    ],
)
def test_files_as_people_write_them(load, file):
    assert load(file).floatX == "float32"


@pytest.mark.parametrize(
    "flags",
    [
        " floatX = float32 ,",
        "floatx=float32,,lib.cnmem=1",
        "gcc.cxxflags='-a,-b',floatX=\"float32\"",
        "cxx=,optimizer=None,floatX=float32",
    ],
)
def test_flags_as_people_write_them(load, flags):
    assert load(THEANO_FLAGS=flags).floatX == "float32"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("flaotX=float32", "did you mean 'floatX'"),
        ("floatX=flaot32", "did you mean 'float32'"),
        ("floatX=float16", "float16 is not supported"),
        ("mode=FAST-RUN", "did you mean 'FAST_RUN'"),
        ("device=cdua", "did you mean 'cuda'"),
        ("nvc.fastmath=1", "'nvcc'"),
        ("floatX", "name=value"),
        ("floatX='float32", "quotation"),
        ("lib.cnmem=1 floatX=float32", "'floatX' is inside the value of 'lib.cnmem'"),
        ("optimizer=fast_run;device=gpu0", "'device' is inside"),
        ("'allow_gc=False,floatX=float32'", "outside any quotes"),
        ("base_compiledir=", "must name a folder"),
        ("cast_policy=numpy", "custom"),
    ],
)
def test_a_mistake_names_its_source_and_the_nearest_right_thing(load, flags, words):
    with pytest.raises(ValueError, match=f"THEANO_FLAGS.*{words}"):
        load(THEANO_FLAGS=flags)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (b"[global]\nfloatX float32\n", "line 2"),
        (b"[nvcc]\nfloatX = float32\n", r"\[global\]"),
        (b"[lib]\ncnmem = 1\nmode = DebugMode\n", r"\[global\]"),
        (b"[global]\nallow_gc = False, floatX = float32\n", "new lines"),
        (b"[globl]\nfloatX = float32\n", r"\[global\]"),
        (b"[global]\nflaotX = float32\n", "'floatX'"),
        (b"[global]\nfloat_x = float32\n", "'floatX'"),
        (b"[global]\nconfig.floatX = float32\n", "'floatX'"),
        (b"[gobal]\nprofile = True\n", r"\[global\]"),
        (b"[global]\nint_division = int\n", "floatX"),
        (b"[global]\ncast_policy = numpy+floatX\n", "custom"),
        ("[global]\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_named(load, file, words):
    with pytest.raises(ValueError, match=f"theanorc.*{words}"):
        load(file)


@pytest.mark.parametrize(
    "lines",
    [
        "root = /usr/local/cuda\nallow_input_downcast = True\nOMP_NUM_THREADS = 8\nfastmath = True",
        "blas = openblas\ngcc = 5\nconfig.profile = True\nnvcc.flags = -O3",
        "//device = gpu\n// for the cluster\n%mode = DebugMode\n--device = gpu\n%config.device = gpu",
        "model = vgg16\ndevice_id = 0\ndevices = 0,1",
        "[mode]=FAST_RUN\n[keras]\nbackend = theano",
        "[nvcc]\nnvcc.flags = -O3\noptimizer_including = cudnn\ndevice = cpu\nfloatX = float64",
        "THEANO_FLAGS = allow_gc=False,floatX=float64",
    ],
)
def test_a_file_may_hold_what_theano_passed_over(load, lines):
    assert repr(load(f"[global]\nfloatX = float32\n{lines}\n".encode())) == repr(load(b"floatX = float32"))


@pytest.mark.parametrize("line", [b"device = opencl0:0", b"mode = ProfileMode"])
def test_a_way_of_running_that_only_theano_had_gives_a_warning(load, line):
    with pytest.warns(UserWarning, match="passes over"):
        assert repr(load(line)) == repr(load())


def test_a_value_that_is_overridden_is_not_checked(load):
    assert load(b"[global]\nfloatX = float16\n", THEANO_FLAGS="floatX=float32").floatX == "float32"


def test_placeholders_in_a_file_are_filled_in(load):
    config = load(b"base_compiledir = %(TMPDIR)s/100%/%(USER)s", TMPDIR="/scratch", USER="ada")
    assert config.base_compiledir == "/scratch/100%/ada"


def test_assignment(load):
    config = load()
    config.floatX, config.exception_verbosity, config.warn.round = "float32", "high", False
    assert (config.floatX, config.exception_verbosity) == ("float32", "high")
    with pytest.raises(AttributeError, match="'floatX'"):
        config.floatx = "float64"
    with pytest.raises(ValueError, match="'float64'"):
        config.floatX = "float46"


def test_change_flags_restores_them_after_an_error():
    @change_flags({"warn.round": True}, floatX="float32")
    def inside():
        raise KeyError(config.floatX, config.warn.round)

    with pytest.raises(KeyError, match="'float32', True"):
        inside()
    with pytest.raises(ValueError, match="float16"), change_flags(mode="FAST_COMPILE", floatX="float16"):
        pass
    assert (config.floatX, config.mode, bool(config.warn.round)) == ("float64", "FAST_RUN", False)
