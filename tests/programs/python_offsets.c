/* Compiled with -S, this lists the fields of formats/cpython.py's Layout. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <stddef.h>
#include "internal/pycore_runtime.h"
#include "internal/pycore_interp.h"
#if PY_MINOR_VERSION == 10
#include "frameobject.h"
#elif PY_MINOR_VERSION < 14
#include "internal/pycore_frame.h"
#else
#include "internal/pycore_interpframe.h"
#endif
#define VALUE(name, value) __asm__ volatile("#@ " #name " %c0" ::"i"(value));
#define AT(name, type, field) VALUE(name, offsetof(type, field))
#define PUBLISHED(name, field) AT(name, _Py_DebugOffsets, field)

void offsets(void) {
    VALUE(minor, PY_MINOR_VERSION)
    VALUE(word, sizeof(void *))
    AT(file, PyCodeObject, co_filename)
    AT(first_line, PyCodeObject, co_firstlineno)
    AT(flags, PyCodeObject, co_flags)
    AT(line_table, PyCodeObject, co_linetable)
    VALUE(ascii_text, sizeof(PyASCIIObject))
    VALUE(other_text, sizeof(PyCompactUnicodeObject))
#if PY_MINOR_VERSION < 13
    AT(interpreters, _PyRuntimeState, interpreters.head)
    AT(next_interpreter, PyInterpreterState, next)
    AT(next_thread, PyThreadState, next)
#else
    PUBLISHED(interpreters, runtime_state.interpreters_head)
    PUBLISHED(next_interpreter, interpreter_state.next)
    PUBLISHED(threads, interpreter_state.threads_head)
    PUBLISHED(next_thread, thread_state.next)
    PUBLISHED(thread_id, thread_state.native_thread_id)
    PUBLISHED(top_frame, thread_state.current_frame)
    PUBLISHED(chunk, thread_state.datastack_chunk)
    AT(code, _PyInterpreterFrame, f_executable)
    AT(instruction, _PyInterpreterFrame, instr_ptr)
#endif
#if PY_MINOR_VERSION == 10
    AT(threads, PyInterpreterState, tstate_head)
    AT(thread_id, PyThreadState, thread_id)
    AT(top_frame, PyThreadState, frame)
    AT(code, PyFrameObject, f_code)
    AT(previous, PyFrameObject, f_back)
    AT(instruction, PyFrameObject, f_lasti)
    AT(name, PyCodeObject, co_name)
    AT(bytecode, PyCodeObject, co_code)
#else
    AT(previous, _PyInterpreterFrame, previous)
    AT(owner, _PyInterpreterFrame, owner)
    AT(frame_bytes, _PyInterpreterFrame, localsplus)
    AT(name, PyCodeObject, co_qualname)
    AT(bytecode, PyCodeObject, co_code_adaptive)
    AT(stack_size, PyCodeObject, co_stacksize)
    AT(variables, PyCodeObject, co_nlocalsplus)
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    AT(threads, PyInterpreterState, threads.head)
    AT(thread_id, PyThreadState, native_thread_id)
    AT(top_frame, PyThreadState, cframe)
    AT(chunk, PyThreadState, datastack_chunk)
    AT(cframe_top, _PyCFrame, current_frame)
    AT(code, _PyInterpreterFrame, f_code)
    AT(instruction, _PyInterpreterFrame, prev_instr)
#endif
#if PY_MINOR_VERSION > 10 && PY_MINOR_VERSION < 14
    AT(stack_top, _PyInterpreterFrame, stacktop)
#endif
#if PY_MINOR_VERSION == 11
    AT(is_entry, _PyInterpreterFrame, is_entry)
#endif
}
