// An empty Python module: importing it loads this library, whose static initialisers register the
// operators.
#include <Python.h>

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python fixes this name
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {
      PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  return PyModule_Create(&module);
}
