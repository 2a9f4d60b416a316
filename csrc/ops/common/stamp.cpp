// Says what this library was built for. Python reads it from the file before it loads the library,
// which under another PyTorch could fail or misbehave. torch_spmm/_build.py has the format.
#define SPMM_TEXT(token) #token
#define SPMM_TEXT_OF(macro) SPMM_TEXT(macro)

extern "C" __attribute__((visibility("default"))) const char spmm_stamp[] =
    "torch_spmm stamp " SPMM_TEXT_OF(SPMM_STAMP);
