// A native front for a Python function. A Python frame and pybind11's dispatcher each cost as much
// as a small kernel, so the usual call should meet neither.
#pragma once

#include <pybind11/pybind11.h>

#include <string>

namespace fastnn::bindings {

namespace py = pybind11;

/// `kAttempt` gets the arguments of a call that has `kCount` of them and no keywords. It returns
/// the result, or None to leave the call to the Python function.
template <py::object (*kAttempt)(PyObject* const*), Py_ssize_t kCount>
class Shortcut {
 public:
  /// A built-in function with the name, signature and docstring of `function`.
  static py::object decorate(const py::function& function, const std::string& signature) {
    function_ = function.inc_ref();  // never released, like a module's own functions
    static const std::string name = py::str(function.attr("__name__"));
    static const std::string doc =
        name + signature + "\n--\n\n" + std::string(py::str(function.doc()));
    static PyMethodDef method{name.c_str(),
                              reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&call)),
                              METH_FASTCALL | METH_KEYWORDS, doc.c_str()};
    const py::object module = function.attr("__module__");
    PyObject* const front = PyCFunction_NewEx(&method, nullptr, module.ptr());
    if (!front) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(front);
  }

 private:
  static PyObject* call(PyObject*, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
    try {
      if (count == kCount && !names) {
        if (py::object result = kAttempt(arguments); !result.is_none())
          return result.release().ptr();
      }
    } catch (const std::exception&) {  // NOLINT: the Python function meets it too, and reports it
    }
    return PyObject_Vectorcall(function_.ptr(), arguments, count, names);
  }

  static inline py::handle function_;
};

}  // namespace fastnn::bindings
