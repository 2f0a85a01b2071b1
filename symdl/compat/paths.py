"""Where the contents of Theano's modules are in symdl, and what to use for those that are nowhere."""

_TENSOR = "tensor compat.tensor_names"
_GRAPH = "gof gof.graph errors compat.pickles interpreter.test_values"
_COMPILE = "compile lowering.modes compat.compile_names ."
_LOOPS = "compat.loop_names control.scans gof.graph ."
_GPU = "tensor.nnet.dnn compat.gpu_names"

# Theano's modules: symdl's modules that hold their names. `a.{b,c}` is a.b and a.c, and `.` is the package itself.
# A module also looks first in the one of its own name, if symdl has that and it is not listed.
_TABLE = {
    ".": "compat.loop_names . gof lowering.modes inspecting.modes.checking compat.core_names",
    "{configparser,configdefaults}": "configuration",
    "{gradient,ifelse,printing,sandbox,misc,tests}": "",
    "{updates,version} misc.safe_asarray": ". compat.core_names",
    "compile compile.{builders,function,function_module,io,mode,ops,pfunc,sharedvalue}": _COMPILE,
    "compile.{debugmode,nanguardmode,profiling}": _COMPILE,
    "gof gof.{fg,graph,link,null_type,op,utils}": _GRAPH,
    "scan_module scan_module.{scan,scan_checkpoints,scan_utils,scan_views}": _LOOPS,
    "tensor tensor.{basic,elemwise,opt,sharedvar,sort,subtensor,type,var}": _TENSOR,
    "tensor.{extra_ops,fft,nlinalg,shared_randomstreams,slinalg,xlogx}": "",
    "tensor.nnet tensor.nnet.{abstract_conv,blocksparse,bn,conv,conv3d2d,ctc,neighbours,nnet,sigm}": "tensor.nnet",
    "tensor.signal tensor.signal.{conv,downsample,pool}": "",
    "sandbox.rng_mrg": "",
    "sandbox.softsign": "tensor.nnet",
    "sandbox.neighbours": "tensor.nnet.neighbours",
    "sandbox.linalg sandbox.linalg.ops": "tensor.nlinalg tensor.slinalg",
    "sandbox.cuda sandbox.cuda.{basic_ops,dnn} gpuarray gpuarray.{basic_ops,dnn}": _GPU,
    "sparse sparse.{basic,type}": "sparse",
    "tests.unittest_tools": "compat.unittest_tools",
}


def _expanded(pattern: str) -> list[str]:
    prefix, _, choices = pattern.partition("{")
    return [prefix + choice for choice in choices.rstrip("}").split(",")]


def _under(package: str, path: str) -> str:
    return f"{package}.{path}".rstrip(".")


def _in_order(path: str, homes: list[str]) -> list[str]:
    return homes if path in homes else [path, *homes]


HOMES = {
    _under("theano", path): [_under("symdl", home) for home in _in_order(path, homes.split())]
    for patterns, homes in _TABLE.items()
    for pattern in patterns.split()
    for path in _expanded(pattern)
}

# Elsewhere a function hides the module of the same name, in Theano too.
ALWAYS_MODULES = {"theano.tensor.subtensor"}

_ON_GPU = "the ordinary operation with device=cuda: graphs are the same on every device"

# By the last part of a name, or by how a path starts.
ALTERNATIVES = {
    name: advice
    for names, advice in {
        "MonitorMode monitormode": "NanGuardMode, or theano.printing.Print",
        "ProfileMode": "function(..., profile=True)",
        "local_optimizer PatternSub LocalOptimizer Optimizer optdb": "symdl.rewrite.add_rule or add_node_rule",
        "COp OpenMPOp CLinker": "an Op with `perform`, or as_op",
        "numeric_grad": "theano.gradient.verify_grad",
        "cpu_contiguous": "the operand itself: symdl chooses every layout",
        "Scan scan_op": "theano.scan",
        "DownsampleFactorMax": "theano.tensor.signal.pool.pool_2d",
        "ConvOp CorrMM corr": "theano.tensor.nnet.conv2d",
        "DimShuffle": "x.dimshuffle",
        "Subtensor AdvancedSubtensor AdvancedSubtensor1": "x[index]",
        "IncSubtensor AdvancedIncSubtensor AdvancedIncSubtensor1": "T.inc_subtensor or T.set_subtensor",
        "raw_random": "theano.tensor.shared_randomstreams.RandomStreams",
        "typed_list": "a Python list of variables",
        "d3viz": "theano.explain",
        "pkl_utils": "pickle, or numpy.load for the arrays in a file that its dump wrote",
        "theano.scalar": "the same function in theano.tensor",
        "theano.compat": "the standard library, or six",
        "theano.tensor.inplace": "the ordinary operation: storage is reused without being asked",
        "theano.sandbox.cuda. theano.gpuarray.": _ON_GPU,
    }.items()
    for name in names.split()
}
