"""Every name and keyword that two or more of 14 surveyed projects use, or that Lasagne or Keras needs."""

import importlib
import inspect
import pkgutil
import sys

import numpy as np
import pytest

import symdl
from symdl.compat.importing import TheanoImporter
from symdl.compat.paths import HOMES
from symdl.compile.interpreted import InterpretedFunction

# Owner: its names, with the keywords that they are called with.
USED = {
    "RandomStreams": """
        binomial(dtype,n,p,size) multinomial(pvals) normal(avg,dtype,size,std,truncate) uniform(dtype,high,low,size)
    """,
    "Variable": """
        T all any argmax(axis) argsort astype broadcastable copy(name) cumsum(axis) default_update diagonal dimshuffle
        dot dtype eval flatten(ndim) get_value(borrow,return_internal_type) max(axis,keepdims) mean(axis,dtype,keepdims)
        min name ndim nonzero norm owner ravel reshape set_value(borrow) shape size squeeze std sum(axis,keepdims) tag
        transpose type var(axis,keepdims) zeros_like
    """,
    "Variable.tag": "test_value",
    "theano": """
        Op OpFromGraph Variable clone(replace,share_inputs) config foldl(name) foldr(name)
        function(allow_input_downcast,givens,inputs,name,on_unused_input,outputs,profile,updates) gpuarray
        grad(known_grads,wrt) map(name)
        scan(fn,go_backwards,n_steps,name,non_sequences,outputs_info,sequences,strict,truncate_gradient)
        shared(borrow,broadcastable,name,strict,value) sparse tensor
    """,
    "theano.compile": "SharedVariable",
    "theano.config": "device floatX",
    "theano.gof": "Apply Variable",
    "theano.gof.graph": "Constant inputs is_same_graph",
    "theano.gpuarray.basic_ops": "gpu_contiguous",
    "theano.gradient": "disconnected_grad grad_clip",
    "theano.ifelse": "ifelse",
    "theano.printing": "Print",
    "theano.sandbox.cuda": "cuda_enabled",
    "theano.sandbox.cuda.basic_ops": "gpu_contiguous",
    "theano.sandbox.cuda.dnn": "dnn_conv(border_mode,subsample) dnn_pool",
    "theano.sandbox.rng_mrg": "MRG_RandomStreams(seed)",
    "theano.sandbox.softsign": "softsign",
    "theano.sparse": "SparseType as_sparse_variable(name) csr_matrix(dtype,name) dense_from_sparse",
    "theano.sparse.basic": "hstack(format) structured_dot vstack(format)",
    "theano.tensor": """
        Elemwise Rop TensorConstant TensorType(broadcastable) TensorVariable Variable abs_ add addbroadcast
        all(axis,keepdims) alloc any(axis,keepdims) arange(dtype,step,stop) argmax(axis,keepdims) argmin(axis,keepdims)
        argsort(axis) as_tensor as_tensor_variable batched_dot batched_tensordot(axes) cast ceil clip concatenate(axis)
        constant(dtype,name) cos diag dmatrix dot eq exp expm1 eye flatten floor ge
        grad(consider_constant,cost,disconnected_inputs,known_grads,wrt) gt imatrix inc_subtensor inv iscalar isnan
        ivector le log lscalar lt matrix(dtype) max(axis,keepdims) maximum mean(axis,dtype,keepdims) min(axis,keepdims)
        minimum mod mul neq nnet ones(dtype) ones_like(dtype) patternbroadcast pow prod(axis,keepdims) repeat(axis)
        reshape round(mode) scalar(dtype,name) set_subtensor sgn shape_padaxis(axis) shape_padleft shape_padright sin
        sort sqr sqrt square squeeze stack(axis) std(axis,keepdims) sum(axis,keepdims) switch tanh tensor3(dtype)
        tensor4 tensordot(axes) tile transpose unbroadcast var(axis,keepdims) vector(dtype) zeros(dtype,shape)
        zeros_like(dtype)
    """,
    "theano.tensor.extra_ops": "cumprod(axis) cumsum(axis) repeat(axis) to_one_hot(nb_class)",
    "theano.tensor.nnet": """
        abstract_conv binary_crossentropy bn categorical_crossentropy
        conv2d(border_mode,filter_dilation,filter_flip,filter_shape,image_shape,input_shape,num_groups,subsample)
        conv3d(border_mode,filter_dilation,filter_shape,input_shape,subsample) elu hard_sigmoid relu sigmoid softmax
        softplus
    """,
    "theano.tensor.nnet.abstract_conv": """
        AbstractConv2d_gradInputs(border_mode,filter_dilation,filter_flip,imshp,kshp,subsample)
        AbstractConv2d_gradWeights(border_mode,filter_flip,imshp,kshp,subsample)
        AbstractConv3d_gradInputs(border_mode,filter_flip,imshp,kshp,subsample) bilinear_upsampling(ratio)
    """,
    "theano.tensor.nnet.bn": "batch_normalization(mode) batch_normalization_test batch_normalization_train",
    "theano.tensor.nnet.conv": "conv2d",
    "theano.tensor.nnet.nnet": "softsign",
    "theano.tensor.sharedvar": "SharedVariable TensorSharedVariable",
    "theano.tensor.signal": "downsample pool",
    "theano.tensor.signal.downsample": "max_pool_2d(ds,ignore_border)",
    "theano.tensor.signal.pool": """
        pool_2d(ignore_border,mode,pad,stride,ws) pool_3d(ignore_border,mode,pad,stride,ws)
    """,
}


@pytest.fixture
def theano(monkeypatch):
    """The module paths alone: the rest of `install` would change NumPy for the other tests."""
    monkeypatch.setattr(sys, "meta_path", [TheanoImporter(), *sys.meta_path])
    yield __import__("theano")
    for name in [name for name in sys.modules if name.partition(".")[0] == "theano"]:
        del sys.modules[name]


def owner_named(theano, path):
    if path.startswith("Variable"):
        variable = theano.shared(0.0)
        variable.default_update = variable.tag.test_value = 1.0  # the user's to set, as in Theano
        return variable.tag if path == "Variable.tag" else variable
    if path == "RandomStreams":
        return theano.sandbox.rng_mrg.MRG_RandomStreams()
    return pkgutil.resolve_name(path)


def accepts(function, keyword):
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except TypeError:
        return False
    return True


@pytest.mark.parametrize("path", USED)
def test_names_and_keywords_that_programs_use(theano, path):
    owner, missing = owner_named(theano, path), []
    for entry in USED[path].split():
        name, *keywords = entry.replace("(", ",").rstrip(")").split(",")
        if hasattr(owner, name):
            missing += [f"{name}({word}=)" for word in keywords if not accepts(getattr(owner, name), word)]
        else:
            missing.append(name)
    assert missing == []


def test_paths_lead_to_the_same_objects_as_symdl(theano):
    from theano.tensor.basic import dot
    from theano.tensor.sort import argsort

    assert (dot, argsort, theano.tensor.sort) == (symdl.tensor.dot, symdl.tensor.argsort, symdl.tensor.sort)
    assert isinstance(theano.shared(0.0), theano.tensor.sharedvar.TensorSharedVariable)
    assert theano.tensor.subtensor.set_subtensor is symdl.tensor.set_subtensor
    everything = {}
    exec("from theano.tensor import *", everything)
    assert everything["dmatrix"] is symdl.tensor.dmatrix


@pytest.mark.parametrize("path", HOMES)
def test_no_module_is_empty(theano, path):
    assert dir(importlib.import_module(path)) or any(other.startswith(f"{path}.") for other in HOMES)


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("theano.compile.MonitorMode", AttributeError, "theano.compile.MonitorMode; use NanGuardMode"),
        ("theano.tensor.tnah", AttributeError, "theano.tensor.tnah; the nearest name is 'tanh'"),
        ("from theano.tensor import DimShuffle", ImportError, "theano.tensor.DimShuffle; use x.dimshuffle"),
        ("import theano.sandbox.cuda.blas", ImportError, "theano.sandbox.cuda.blas; use the ordinary operation"),
        ("import theano.zzz.deeper", ImportError, "theano.zzz$"),
    ],
)
def test_a_missing_name_says_so(theano, code, error, words):
    with pytest.raises(error, match=f"symdl.* has no {words}"):
        exec(code, {"theano": theano})


def test_mode_objects(theano, configure):
    x = theano.tensor.dscalar()
    interpreted = theano.function([x], x * 2, mode=theano.Mode(linker="py", optimizer=None).excluding("fusion"))
    assert isinstance(interpreted, InterpretedFunction)
    assert interpreted(2) == 4
    configure(mode=theano.Mode(linker="py"))
    assert str(theano.compile.mode.get_default_mode().including("inplace")) == "FAST_COMPILE"
    with pytest.raises(ValueError, match="the linker must be one of"):
        theano.Mode(linker="jax")


def test_helpers_for_tests(theano):
    tools = theano.tests.unittest_tools
    tools.assert_allclose([[1.0, 2.0]], [1.0, 2.0 + 1e-7])
    with pytest.raises(AssertionError):
        tools.assert_allclose(1.0, 1.001)
    tools.verify_grad(theano.tensor.tanh, [np.arange(3.0)], mode="FAST_COMPILE")
    with pytest.raises(theano.gradient.GradientError):
        tools.verify_grad(lambda x: x * theano.gradient.zero_grad(x), [np.arange(3.0)], mode="FAST_COMPILE")
