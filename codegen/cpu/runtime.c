/* The callable behind a compiled function. It converts arguments, picks the variant that fits their
   extents, provides results and arenas, and runs the routine. Whatever is unusual goes to methods
   of the Python subclass: _call_slowly, _convert, _specialize, _wait_for_cells, _before_writing, _invoke
   and _fail. runtime.py defines the statuses, the conversion flags and MOST_THREADS. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <structmember.h>
#include <numpy/ndarrayobject.h>
#include <dlfcn.h>

typedef long long i64;
_Static_assert(sizeof(npy_intp) == sizeof(i64), "generated code needs a 64-bit Python");
#include "host.h"
#include "launch.h"
#include "team.h"
#include "blocks.h"

/* There are at most five variants, unless Ctrl-C has kept Python from noting one that it added. */
enum { MOST_VARIANTS = 8, POOLED_BYTES = 8192 };

/* A row of the tables that Python packs into bytes. `extra` is an argument's conversion flags, or
   for a result the cell that it replaces, if any. */
typedef struct { i64 type, ndim, extra; } Row;

typedef struct {
  void *library;
  Routine *run;
  PyObject *owner;     /* keeps the tables below alive */
  PyObject *constants; /* arrays: the operands after the arguments and the cells */
  const i64 *guard;
  const i64 *strides;  /* for each axis of each argument, in bytes; -1 throughout an array that must be row-major */
  const i64 *written;  /* cells that the routine overwrites */
  const Row *results;
  int number;          /* by which Python knows it */
  Py_ssize_t axes, writes, result_count;
} Variant;

typedef struct { char **blocks; int count; } Arenas;

typedef struct Dispatcher {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  PyObject *owner, *cells, *locks;
  const Row *parameters;
  Py_ssize_t arguments, outputs;
  int direct, single, long_running, variant_count;
  Variant variants[MOST_VARIANTS];
  Arenas arenas;     /* a call takes them along, so a concurrent one gets its own */
  PyObject **recent; /* two 0-d arrays for each output, reused once nobody else holds them */
  struct Dispatcher *next_owner, **link; /* in the list of those that have a large arena */
} Dispatcher;

typedef struct {
  Host host;
  Dispatcher *function;
  const Variant *variant;
  PyObject **results;
  Arenas arenas;
  PyThreadState *outside_python;
  PyObject *provided; /* by site, what each callback last returned */
  PyObject *retired; /* dropped after the call, since that may run a weak reference's callback */
  i64 next_poll; /* when a loop next lets Python handle signals */
} Call;

static Dispatcher *arena_owners;
static PyObject *holders, *snapshots, *pool_capsule, *acquire_name, *release_name;
static Py_ssize_t array_slot, lent_slot;

#define SLOT(cell, offset) (*(PyObject **)((char *)(cell) + (offset)))
#define ARRAY(object) ((PyArrayObject *)(object))

/* What the routine may ask for */

static void leave_python(Host *host) {
  Call *call = (Call *)host;
  if (!call->outside_python) call->outside_python = PyEval_SaveThread();
}

static void enter_python(Call *call) {
  if (call->outside_python) PyEval_RestoreThread(call->outside_python);
  call->outside_python = 0;
}

/* Whether a signal handler, such as that of Ctrl-C, has raised. The lock is taken ten times a second at most. */
static int interrupted(Host *host) {
  Call *call = (Call *)host;
  i64 time = nanoseconds(), was_due = call->next_poll;
  if (time < was_due) return 0;
  call->next_poll = time + 100000000;
  if (!was_due) return 0;
  int was_outside = call->outside_python != 0;
  enter_python(call);
  if (PyErr_CheckSignals()) return 1;
  if (was_outside) leave_python(host);
  return 0;
}

static PyObject *scalar_result(PyObject **recent, int type, PyObject **retired) {
  for (int n = 0; n < 2; n++) {
    PyArrayObject_fields *old = (PyArrayObject_fields *)recent[n];
    if (old && Py_REFCNT(old) == 1 && !old->nd && !old->weakreflist && old->descr->type_num == type &&
        old->descr->byteorder != NPY_OPPBYTE && PyArray_CHKFLAGS(ARRAY(old), NPY_ARRAY_CARRAY | NPY_ARRAY_OWNDATA))
      return Py_NewRef(old);
  }
  PyObject *array = PyArray_SimpleNew(0, 0, type);
  if (!*retired) {
    *retired = recent[1];
    recent[1] = recent[0];
    recent[0] = Py_XNewRef(array);
  }
  return array;
}

/* Before Python 3.12, setting a handler may start the collector, whose finalizers could let another thread in. */
static PyObject *pooled_result(const Row *row, const i64 *shape) {
  int collects = PyGC_Disable();
  PyObject *handler = PyDataMem_SetHandler(pool_capsule), *array = 0;
  if (handler) {
    array = PyArray_SimpleNew(row->ndim, (npy_intp *)shape, row->type);
    Py_XDECREF(PyDataMem_SetHandler(handler));
    Py_DECREF(handler);
  }
  if (collects) PyGC_Enable();
  return array;
}

static char *result(Host *host, int position, const i64 *shape) {
  Call *call = (Call *)host;
  const Row *row = &call->variant->results[position];
  enter_python(call);
  PyObject *array;
  if (!row->ndim && row->extra < 0) {
    array = scalar_result(call->function->recent + 2 * position, row->type, &call->retired);
  } else if (PyArray_MultiplyList((npy_intp *)shape, row->ndim) >= POOLED_BYTES / 4) {
    array = pooled_result(row, shape);
  } else {
    array = PyArray_SimpleNew(row->ndim, (npy_intp *)shape, row->type);
  }
  call->results[position] = array;
  return array ? PyArray_DATA(ARRAY(array)) : 0;
}

static int invoke(Host *host, int site, int function, i64 *words) {
  Call *call = (Call *)host;
  enter_python(call);
  if (!call->provided && !(call->provided = PyDict_New())) return 0;
  PyObject *done = PyObject_CallMethod((PyObject *)call->function, "_invoke", "OiiiL", call->provided,
                                       call->variant->number, site, function, (i64)words);
  Py_XDECREF(done);
  return done != 0;
}

static char *arena(Host *host, int position, i64 bytes) {
  Arenas *arenas = &((Call *)host)->arenas;
  while (arenas->count <= position) {
    char **grown = realloc(arenas->blocks, (arenas->count + 1) * sizeof *grown);
    if (!grown) return 0;
    arenas->blocks = grown;
    arenas->blocks[arenas->count++] = 0;
  }
  if (block_size(arenas->blocks[position]) <= (size_t)bytes) {
    free_block(arenas->blocks[position]);
    arenas->blocks[position] = new_block(bytes + HEADER);
  }
  char *block = arenas->blocks[position];
  if (is_large(block) && (size_t)bytes >= block_size(block) / 4) header(block)->is_needed = 1;
  return block;
}

static void free_arenas(Arenas arenas) {
  while (arenas.count) free_block(arenas.blocks[--arenas.count]);
  free(arenas.blocks);
}

/* Giving memory back */

static void note_arenas(Dispatcher *self) {
  for (int n = 0; n < self->arenas.count; n++) {
    char *block = self->arenas.blocks[n];
    if (!is_large(block)) continue;
    if (header(block)->is_needed) note_use(block);
    header(block)->is_needed = 0;
    watch(block);
    if (self->link) continue;
    if ((self->next_owner = arena_owners)) arena_owners->link = &self->next_owner;
    *(self->link = &arena_owners) = self;
  }
}

static void unlist(Dispatcher *self) {
  if (self->link && (*self->link = self->next_owner)) self->next_owner->link = self->link;
  self->link = 0;
}

/* An owner that is in a call has taken its arenas along, so they are safe. */
static void expire_blocks(void) {
  next_expiry = LLONG_MAX;
  expire_spares();
  for (Dispatcher *owner = arena_owners; owner; owner = owner->next_owner)
    for (char **block = owner->arenas.blocks, **end = block + owner->arenas.count; block < end; block++)
      if (has_expired(*block)) give_back(*block), *block = 0;
}

/* Arguments */

/* Stores a number that converts exactly, or by a rounding that the parameter allows. */
static int convert_number(PyObject *value, const Row *row, i64 *home) {
  double real;
  int rounds = row->extra & DOWNCAST;
  if (row->ndim || row->extra & STRICT) return 0;
  if (PyFloat_Check(value)) {
    real = PyFloat_AS_DOUBLE(value);
    rounds |= row->extra & ANY_PYTHON_FLOAT && PyFloat_CheckExact(value);
  } else if (PyLong_CheckExact(value)) {
    int overflow;
    i64 whole = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow || whole != (int)whole) return 0;
    if (row->type == NPY_INT64) return *home = whole, 1;
    if (row->type == NPY_INT32) return *(int *)home = whole, 1;
    real = whole;
  } else if (PyArray_IsScalar(value, Generic)) {
    PyArray_Descr *wanted = PyArray_DescrFromType(row->type);
    int exact = Py_IS_TYPE(value, wanted->typeobj);
    Py_DECREF(wanted);
    if (exact) PyArray_ScalarAsCtype(value, home);
    return exact;
  } else {
    return 0;
  }
  if (row->type == NPY_FLOAT64) return *(double *)home = real, 1;
  return row->type == NPY_FLOAT32 && ((*(float *)home = real) == real || rounds);
}

static PyObject *convert_array(Dispatcher *self, Py_ssize_t position, PyObject *value) {
  const Row *row = &self->parameters[position];
  if (PyArray_CheckExact(value) && PyArray_NDIM(ARRAY(value)) == row->ndim) {
    /* The dtypes of other packages may have the number -1, and long and long long are both int64. */
    int type = PyArray_TYPE(ARRAY(value)), is_builtin = type >= NPY_BOOL && type <= NPY_FLOAT64;
    int is_same = type == row->type || (is_builtin && PyArray_EquivTypenums(type, row->type));
    if (is_same && PyArray_ISBEHAVED_RO(ARRAY(value))) return Py_NewRef(value);
    int rounds = row->extra & DOWNCAST && PyTypeNum_ISFLOAT(row->type);
    if (!(row->extra & STRICT) && is_builtin && (rounds || PyArray_CanCastSafely(type, row->type)))
      return PyArray_FromArray(ARRAY(value), PyArray_DescrFromType(row->type), NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST);
  }
  return PyObject_CallMethod((PyObject *)self, "_convert", "nO", position, value);
}

/* Shared variables */

static int tell(PyObject *object, const char *method) {
  PyObject *done = PyObject_CallMethod(object, method, 0);
  Py_XDECREF(done);
  return done != 0;
}

static void release_locks(Dispatcher *self, Py_ssize_t held) {
  while (held) Py_XDECREF(PyObject_CallMethodNoArgs(PyTuple_GET_ITEM(self->locks, --held), release_name));
}

static void end_turn(Dispatcher *self, Py_ssize_t held) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  release_locks(self, held);
  PyList_SetSlice(holders, 0, 1, 0);
  PyErr_Restore(type, error, traceback);
}

static int take_turn(Dispatcher *self) {
  if (PyList_Append(holders, Py_None)) return 0;
  for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(self->locks); n++) {
    PyObject *taken = PyObject_CallMethodOneArg(PyTuple_GET_ITEM(self->locks, n), acquire_name, Py_False);
    if (!taken) return end_turn(self, n), 0;
    int is_busy = taken == Py_False;
    Py_DECREF(taken);
    if (!is_busy) continue;
    release_locks(self, n); /* Python knows how to wait without a deadlock */
    if (!tell((PyObject *)self, "_wait_for_cells")) return end_turn(self, 0), 0;
    break;
  }
  if (PyList_GET_SIZE(snapshots) && !tell((PyObject *)self, "_before_writing"))
    return end_turn(self, PyTuple_GET_SIZE(self->locks)), 0;
  return 1;
}

static char *end_of(PyArrayObject *array) {
  char *last = PyArray_BYTES(array);
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) last += (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
  return PyArray_SIZE(array) ? last + PyArray_ITEMSIZE(array) : PyArray_BYTES(array);
}

static int can_overwrite(PyObject **arrays, Py_ssize_t count, Py_ssize_t own) {
  char *start = PyArray_BYTES(ARRAY(arrays[own])), *end = end_of(ARRAY(arrays[own]));
  for (Py_ssize_t n = 0; n < count; n++) {
    PyArrayObject *other = ARRAY(arrays[n]);
    if (other && n != own && PyArray_BYTES(other) < end && start < end_of(other)) return 0;
  }
  return PyArray_ISWRITEABLE(ARRAY(arrays[own]));
}

/* Calls */

static int has_shapes(const Variant *variant, PyObject **arrays, Py_ssize_t count, i64 *extents, char **operands) {
  Matcher matcher = {variant->guard, extents, 0};
  for (Py_ssize_t n = 0; n < count; n++) {
    PyArrayObject *array = ARRAY(arrays[n]);
    if (!array) continue;
    operands[n] = PyArray_DATA(array);
    if (!fits(&matcher, PyArray_NDIM(array), (i64 *)PyArray_DIMS(array), &operands[n])) return 0;
  }
  return 1;
}

static int has_strides(const Variant *variant, PyObject **arrays, Py_ssize_t count) {
  const i64 *strides = variant->strides;
  for (Py_ssize_t n = 0; n < count; n++) {
    int ndim = arrays[n] ? PyArray_NDIM(ARRAY(arrays[n])) : 0;
    if (ndim && (*strides < 0 ? !PyArray_IS_C_CONTIGUOUS(ARRAY(arrays[n])) : memcmp(strides, PyArray_STRIDES(ARRAY(arrays[n])), 8 * ndim)))
      return 0;
    strides += ndim;
  }
  return 1;
}

/* Copies the arguments that are not row-major. Returns how many there were, or -1. */
static int make_row_major(PyObject **arrays, Py_ssize_t count) {
  int copies = 0;
  for (Py_ssize_t n = 0; n < count; n++) {
    if (!arrays[n] || PyArray_IS_C_CONTIGUOUS(ARRAY(arrays[n]))) continue;
    Py_SETREF(arrays[n], PyArray_NewCopy(ARRAY(arrays[n]), NPY_CORDER));
    if (!arrays[n]) return -1;
    copies++;
  }
  return copies;
}

static PyObject *package(Dispatcher *self, const Variant *variant, PyObject **results) {
  for (Py_ssize_t n = self->outputs; n < variant->result_count; n++) {
    PyObject *cell = PyTuple_GET_ITEM(self->cells, variant->results[n].extra);
    Py_SETREF(SLOT(cell, array_slot), Py_NewRef(results[n]));
    Py_SETREF(SLOT(cell, lent_slot), Py_NewRef(Py_None));
  }
  if (self->single) return Py_NewRef(results[0]);
  PyObject *list = PyList_New(self->outputs);
  for (Py_ssize_t n = 0; list && n < self->outputs; n++) PyList_SET_ITEM(list, n, Py_NewRef(results[n]));
  return list;
}

/* Runs one variant. `arrays` has a gap for each argument that is a plain number in `numbers`. */
static int attempt(Dispatcher *self, const Variant *variant, PyObject **arrays, i64 *numbers, PyObject **answer) {
  Py_ssize_t count = self->arguments + PyTuple_GET_SIZE(self->cells), constants = PyTuple_GET_SIZE(variant->constants);
  char *operands[count + constants + 1];
  i64 extents[variant->axes + 1];
  for (Py_ssize_t n = 0; n < self->arguments; n++) operands[n] = (char *)&numbers[n];
  if (!has_shapes(variant, arrays, count, extents, operands)) return WRONG_GUESS;
  if (!has_strides(variant, arrays, self->arguments)) return WRONG_GUESS;
  for (Py_ssize_t n = 0; n < constants; n++) operands[count + n] = PyArray_DATA(ARRAY(PyTuple_GET_ITEM(variant->constants, n)));
  for (Py_ssize_t n = 0; n < variant->writes; n++) {
    Py_ssize_t own = self->arguments + variant->written[n];
    PyObject *cell = PyTuple_GET_ITEM(self->cells, variant->written[n]);
    if (SLOT(cell, lent_slot) == Py_None || can_overwrite(arrays, count, own)) continue;
    if (!tell(cell, "unshare")) return RAISED;
    operands[own] = PyArray_DATA(ARRAY(arrays[own] = SLOT(cell, array_slot)));
  }

  PyObject *results[variant->result_count + 1];
  for (Py_ssize_t n = 0; n < variant->result_count; n++) results[n] = 0;
  Call call = {{result, arena, invoke, interrupted, leave_python, parallel}, self, variant, results, self->arenas, 0};
  self->arenas = (Arenas){0};
  for (Py_ssize_t n = self->arguments; n < count; n++) Py_INCREF(arrays[n]); /* a callback might replace them */
  int status = variant->run(&call.host, operands, extents);
  enter_python(&call);
  for (Py_ssize_t n = self->arguments; n < count; n++) Py_DECREF(arrays[n]);
  Py_XDECREF(call.provided);
  if (self->arenas.blocks) free_arenas(self->arenas);
  self->arenas = call.arenas;
  note_arenas(self);
  if (!status && !(*answer = package(self, variant, results))) status = RAISED;
  for (Py_ssize_t n = 0; n < variant->result_count; n++) Py_XDECREF(results[n]);
  Py_XDECREF(call.retired);
  return status;
}

/* Whether some cell is lent, or on a GPU. */
static int has_unusual_cell(Dispatcher *self) {
  for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(self->cells); n++) {
    PyObject *cell = PyTuple_GET_ITEM(self->cells, n);
    if (SLOT(cell, lent_slot) != Py_None || SLOT(cell, array_slot) == Py_None) return 1;
  }
  return 0;
}

static int read_cells(Dispatcher *self, PyObject **arrays) {
  for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(self->cells); n++) {
    PyObject *cell = PyTuple_GET_ITEM(self->cells, n);
    if (SLOT(cell, array_slot) == Py_None && !tell(cell, "on_host")) return 0;
    arrays[n] = SLOT(cell, array_slot);
  }
  return 1;
}

/* Calls a method with a status or count, and the arguments as the user gave them. */
static int call_back(Dispatcher *self, const char *method, int number, PyObject *const *args) {
  PyErr_Clear();
  PyObject *given = PyTuple_New(self->arguments);
  if (!given) return 0;
  for (Py_ssize_t n = 0; n < self->arguments; n++) PyTuple_SET_ITEM(given, n, Py_NewRef(args[n]));
  PyObject *done = PyObject_CallMethod((PyObject *)self, method, "iN", number, given);
  Py_XDECREF(done);
  return done != 0;
}

static PyObject *run(Dispatcher *self, PyObject *const *args, Py_ssize_t given) {
  Py_ssize_t cells = PyTuple_GET_SIZE(self->cells), converted = 0;
  PyObject *arrays[self->arguments + cells + 1], *answer = 0;
  i64 numbers[self->arguments + 1];
  if (given != self->arguments) return PyErr_Format(PyExc_TypeError, "expected %zd arguments", self->arguments);
  for (; converted < given; converted++) {
    arrays[converted] = 0;
    if (!PyArray_CheckExact(args[converted]) && convert_number(args[converted], &self->parameters[converted], &numbers[converted])) continue;
    if (!(arrays[converted] = convert_array(self, converted, args[converted]))) goto done;
  }
  calls++;
  for (;;) {
    /* A call that keeps the GIL needs no locks unless another is under way or it may run Python. */
    int locked = cells && (self->long_running || PyList_GET_SIZE(holders) || has_unusual_cell(self));
    if (locked && !take_turn(self)) break;
    int status = read_cells(self, arrays + given) ? WRONG_GUESS : RAISED, tried = self->variant_count;
    for (int n = 0; n < tried && status == WRONG_GUESS; n++) status = attempt(self, &self->variants[n], arrays, numbers, &answer);
    if (locked) end_turn(self, cells);
    int copies = status == WRONG_GUESS && tried ? make_row_major(arrays, given) : 0;
    if (copies < 0) break;
    if (copies) continue;
    if (status == WRONG_GUESS && call_back(self, "_specialize", tried, args)) continue;
    if (status && status != RAISED && status != WRONG_GUESS) call_back(self, "_fail", status, args);
    break;
  }
  if (calls >= next_expiry) expire_blocks();
done:
  while (converted) Py_XDECREF(arrays[--converted]);
  return answer;
}

static PyObject *vectorcall(PyObject *callable, PyObject *const *args, size_t count, PyObject *keywords) {
  Dispatcher *self = (Dispatcher *)callable;
  if (self->direct && !keywords && PyVectorcall_NARGS(count) == self->arguments) return run(self, args, self->arguments);
  PyObject *slowly = PyObject_GetAttrString(callable, "_call_slowly");
  PyObject *answer = slowly ? PyObject_Vectorcall(slowly, args, PyVectorcall_NARGS(count), keywords) : 0;
  Py_XDECREF(slowly);
  return answer;
}

/* Set-up */

static PyObject *configure(Dispatcher *self, PyObject *args) {
  PyObject *parameters;
  if (self->owner) return PyErr_Format(PyExc_RuntimeError, "already configured");
  if (!PyArg_ParseTuple(args, "SO!O!npp", &parameters, &PyTuple_Type, &self->cells, &PyTuple_Type, &self->locks, &self->outputs,
                        &self->single, &self->direct))
    return 0;
  if (!(self->recent = calloc(2 * self->outputs + 1, sizeof *self->recent))) return PyErr_NoMemory();
  self->owner = Py_NewRef(args);
  self->parameters = (Row *)PyBytes_AS_STRING(parameters);
  self->arguments = PyBytes_GET_SIZE(parameters) / sizeof(Row);
  Py_RETURN_NONE;
}

static PyObject *add_variant(Dispatcher *self, PyObject *args) {
  PyObject *path, *guard, *strides, *written, *results;
  int long_running;
  if (self->variant_count == MOST_VARIANTS) return PyErr_Format(PyExc_RuntimeError, "no room for another variant");
  Variant *variant = &self->variants[self->variant_count];
  if (!PyArg_ParseTuple(args, "SSSSSO!pi", &path, &guard, &strides, &written, &results, &PyTuple_Type, &variant->constants, &long_running,
                        &variant->number)) return 0;
  if (!(variant->library = dlopen(PyBytes_AS_STRING(path), RTLD_NOW | RTLD_LOCAL))) return PyErr_Format(PyExc_OSError, "%s", dlerror());
  variant->run = dlsym(variant->library, "run");
  variant->owner = Py_NewRef(args);
  variant->guard = (i64 *)PyBytes_AS_STRING(guard), variant->axes = PyBytes_GET_SIZE(guard) / sizeof(i64);
  variant->strides = (i64 *)PyBytes_AS_STRING(strides);
  variant->written = (i64 *)PyBytes_AS_STRING(written), variant->writes = PyBytes_GET_SIZE(written) / sizeof(i64);
  variant->results = (Row *)PyBytes_AS_STRING(results), variant->result_count = PyBytes_GET_SIZE(results) / sizeof(Row);
  self->long_running |= long_running;
  self->variant_count++;
  Py_RETURN_NONE;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  Dispatcher *self = (Dispatcher *)type->tp_alloc(type, 0);
  if (self) self->vectorcall = vectorcall;
  /* Subclasses inherit this from Python 3.12 on. */
  if (type->tp_call == PyVectorcall_Call) type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
  return (PyObject *)self;
}

static void destroy(Dispatcher *self) {
  for (int n = 0; n < self->variant_count; n++) {
    dlclose(self->variants[n].library);
    Py_DECREF(self->variants[n].owner);
  }
  for (Py_ssize_t n = 0; self->recent && n < 2 * self->outputs; n++) Py_XDECREF(self->recent[n]);
  free(self->recent);
  unlist(self);
  free_arenas(self->arenas);
  Py_XDECREF(self->owner);
  Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_configure", (PyCFunction)configure, METH_VARARGS},
    {"_add_variant", (PyCFunction)add_variant, METH_VARARGS},
    {"_run", (PyCFunction)run, METH_FASTCALL},
    {0},
};

static PyTypeObject dispatcher_type = {
    PyVarObject_HEAD_INIT(0, 0).tp_name = "symdl_runtime.Dispatcher",
    .tp_basicsize = sizeof(Dispatcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Dispatcher, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = methods,
};

/* connect(Cell.array, Cell.lent, holders, snapshots) tells the runtime where a cell keeps its state. */
static PyObject *connect_cells(PyObject *module, PyObject *args) {
  PyMemberDescrObject *array, *lent;
  if (!PyArg_ParseTuple(args, "O!O!O!O!", &PyMemberDescr_Type, &array, &PyMemberDescr_Type, &lent, &PyList_Type, &holders,
                        &PyList_Type, &snapshots))
    return 0;
  Py_INCREF(holders);
  Py_INCREF(snapshots);
  array_slot = array->d_member->offset;
  lent_slot = lent->d_member->offset;
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {{"connect", connect_cells, METH_VARARGS}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "symdl_runtime", 0, -1, functions};

PyMODINIT_FUNC PyInit_symdl_runtime(void) {
  import_array();
  reset_team();
  pthread_atfork(0, 0, reset_team);
  pool_capsule = PyCapsule_New(&pool, "mem_handler", 0);
  acquire_name = PyUnicode_InternFromString("acquire");
  release_name = PyUnicode_InternFromString("release");
  PyObject *module = PyModule_Create(&definition);
  return module && !PyModule_AddType(module, &dispatcher_type) ? module : 0;
}
