/* libgpuq: run CUDA kernels through gpuqd, with no CUDA library and no context in this process.
 *
 * Threads   Any thread may call any function and free any handle; a handle keeps alive what it
 *           needs. One job is built by one thread at a time. Handles do not survive fork().
 * Errors    A call that can fail returns a gpuq_status or NULL, and gpuq_last_error() says why.
 *           The calls that build a job also remember their first error in the job and accept NULL
 *           handles, so it is enough to check gpuq_run() or gpuq_submit().
 * Growth    Handles are opaque, and enums are only ever appended to. */
#ifndef GPUQ_H
#define GPUQ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUQ_API __attribute__((visibility("default")))

typedef struct gpuq_options gpuq_options;   /* how to connect */
typedef struct gpuq_client gpuq_client;     /* one connection */
typedef struct gpuq_module gpuq_module;     /* a cubin, fatbin or PTX text that the daemon knows */
typedef struct gpuq_resident gpuq_resident; /* memory that stays on the GPUs between jobs */
typedef struct gpuq_job gpuq_job;           /* buffers, steps over them, options and a result */
typedef struct gpuq_buffer gpuq_buffer;     /* part of a job, and freed with it */
typedef struct gpuq_launch gpuq_launch;     /* part of a job, and freed with it */

/* ---- Statuses ------------------------------------------------------------------------------- */

typedef enum gpuq_status {
    GPUQ_OK = 0,
    GPUQ_INVALID = 1,       /* the request is wrong */
    GPUQ_COMPILE_ERROR = 2, /* the module did not compile or load; see the log */
    GPUQ_TOO_LARGE = 3,     /* no GPU here could ever fit it, or it is past a stated limit */
    GPUQ_BUSY = 4,          /* a quota is full, or the daemon is draining; try later */
    GPUQ_DENIED = 5,        /* not this user's to see or do */
    GPUQ_FAULT = 6,         /* this job's kernel crashed or wrote out of bounds */
    GPUQ_CHECK_FAILED = 7,  /* a requested check failed, or an iteration did not converge */
    GPUQ_TIMEOUT = 8,       /* ran too long */
    GPUQ_EXPIRED = 9,       /* waited too long in the queue */
    GPUQ_CANCELLED = 10,
    GPUQ_INTERRUPTED = 11,  /* something else ended it or spoiled its input */
    GPUQ_DISCONNECTED = 12, /* there is no daemon, or no longer */
    /* No job ends with these. */
    GPUQ_PENDING = 13,     /* the job has not ended, or was never submitted */
    GPUQ_WOULD_BLOCK = 14, /* gpuq_try_submit() would have had to wait */
    GPUQ_SYSTEM_ERROR =
        15, /* this process is out of memory or descriptors, or cannot read a file */
} gpuq_status;

/* "ok", "compile_error" and so on. */
GPUQ_API const char *gpuq_status_name(gpuq_status status);
/* Why this thread's last failing call failed. Valid until its next call into the library. */
GPUQ_API const char *gpuq_last_error(void);
/* The status that goes with it, for the calls that return NULL. */
GPUQ_API gpuq_status gpuq_last_status(void);
GPUQ_API const char *gpuq_version(void);
/* Frees a string that the library returned through a `char **`. */
GPUQ_API void gpuq_string_free(char *string);

/* ---- Connections ---------------------------------------------------------------------------- */

/* Connects to `socket_path`. NULL means $GPUQ_SOCKET or, if that is not set, this user's own daemon
 * and then the system's. */
GPUQ_API gpuq_status gpuq_connect(const char *socket_path, gpuq_client **client);
GPUQ_API gpuq_status gpuq_connect_with(const gpuq_options *options, gpuq_client **client);

GPUQ_API gpuq_options *gpuq_options_new(void);
GPUQ_API void gpuq_options_free(gpuq_options *options);
GPUQ_API gpuq_status gpuq_options_socket(gpuq_options *options, const char *socket_path);
/* If no socket is configured and no daemon answers, start `gpuqd_path` (looked up in $PATH if it
 * has no slash) as this user's own daemon, which exits when it has long been idle. */
GPUQ_API gpuq_status gpuq_options_autostart(gpuq_options *options, const char *gpuqd_path);
/* Limits this client's jobs and residents to some GPUs: indices or UUIDs, with commas. Indices stay
 * the daemon's. NULL means $GPUQ_DEVICES or, if that is not set, every GPU. */
GPUQ_API gpuq_status gpuq_options_devices(gpuq_options *options, const char *devices);
/* Share a GPU address space with no other connection. */
GPUQ_API gpuq_status gpuq_options_private(gpuq_options *options, bool enabled);
/* How many jobs may be outstanding before gpuq_submit() blocks. The default is 1024. */
GPUQ_API gpuq_status gpuq_options_max_in_flight(gpuq_options *options, size_t jobs);
/* Run callbacks from gpuq_dispatch(), in the application's own loop, not on the library's thread.
 */
GPUQ_API gpuq_status gpuq_options_own_loop(gpuq_options *options, bool enabled);

/* With gpuq_options_own_loop(): a descriptor that is readable while callbacks are due; else -1. */
GPUQ_API int gpuq_poll_fd(const gpuq_client *client);
/* Runs the callbacks that are due, without blocking, and returns how many ran. */
GPUQ_API size_t gpuq_dispatch(gpuq_client *client);

/* Waits until every submitted job has ended and its callback has returned. */
GPUQ_API gpuq_status gpuq_flush(gpuq_client *client);
/* Flushes, disconnects and frees the handle. Other handles and gpuq_alloc() memory stay valid
 * until they are freed. Fails, and does nothing, only in a callback. */
GPUQ_API gpuq_status gpuq_close(gpuq_client *client);
/* Cancels every outstanding job and refuses new ones, then closes. */
GPUQ_API gpuq_status gpuq_abort(gpuq_client *client);

/* False once the daemon has gone. Its handles went with it, so to go on, connect again. */
GPUQ_API bool gpuq_is_connected(const gpuq_client *client);
GPUQ_API size_t gpuq_device_count(const gpuq_client *client);
/* "GPU-...", or NULL past the last device. */
GPUQ_API const char *gpuq_device_uuid(const gpuq_client *client, size_t index);
/* The compute capability, as 90 for 9.0; 0 past the last device. */
GPUQ_API unsigned gpuq_device_sm(const gpuq_client *client, size_t index);
/* False if the client is limited to other GPUs, by gpuq_options_devices() or $GPUQ_DEVICES. */
GPUQ_API bool gpuq_device_is_allowed(const gpuq_client *client, size_t index);
/* What a person should be told about this connection, or NULL: that $CUDA_VISIBLE_DEVICES names
 * fewer GPUs than its jobs may run on. */
GPUQ_API const char *gpuq_client_warning(const gpuq_client *client);
GPUQ_API bool gpuq_is_simulated(const gpuq_client *client);

/* Sends one control message, such as {"op":"status"}, and waits for the answer. `reply` may be
 * NULL; otherwise it receives the answer's JSON on success, for gpuq_string_free(). */
GPUQ_API gpuq_status gpuq_request(gpuq_client *client, const char *json, char **reply);

/* ---- Zero-copy memory ----------------------------------------------------------------------- */

/* Any pointer works as a buffer, but this client's jobs use this memory without a copy. It is
 * 256-byte aligned and not cleared. */
GPUQ_API void *gpuq_alloc(gpuq_client *client, size_t size_bytes);
/* Memory that a job is using is released when that job ends. */
GPUQ_API void gpuq_free(void *memory);

/* ---- Modules -------------------------------------------------------------------------------- */

/* Copies and checks an image. PTX is compiled when a job first needs it, so its errors arrive as
 * that job's GPUQ_COMPILE_ERROR. */
GPUQ_API gpuq_status gpuq_module_load(gpuq_client *client, const void *image, size_t size_bytes,
                                      gpuq_module **module);
GPUQ_API gpuq_status gpuq_module_open(gpuq_client *client, const char *path, gpuq_module **module);
GPUQ_API void gpuq_module_free(gpuq_module *module);
/* The daemon's name for the image, in hexadecimal. */
GPUQ_API const char *gpuq_module_hash(const gpuq_module *module);
/* The type of a kernel's parameter, without qualifiers, as "int" or "float *". It is NULL unless
 * the kernel's symbol or its source's compiler says. `kernel` is as for gpuq_job_launch(). */
GPUQ_API const char *gpuq_module_parameter(gpuq_module *module, const char *kernel, unsigned index);
/* Loads the module on a GPU and describes its kernels as JSON, for gpuq_string_free(). After
 * GPUQ_COMPILE_ERROR, gpuq_last_error() ends with the compiler's log. */
GPUQ_API gpuq_status gpuq_module_inspect(gpuq_module *module, char **json);

/* ---- CUDA C++ source ------------------------------------------------------------------------ */

/* A source is a .cu or .cuh file, whose host code is ignored. It is compiled by a child of this
 * process, which is kept for 10 seconds or until the client is freed. Results are cached under
 * $XDG_CACHE_HOME/gpuq, by the contents of the source and its includes. One source is used by one
 * thread at a time. */
typedef struct gpuq_source gpuq_source;

/* Copies the text. `path`, which may be NULL, names it in the log and places its includes. */
GPUQ_API gpuq_status gpuq_source_new(const char *text, size_t size_bytes, const char *path,
                                     gpuq_source **source);
GPUQ_API gpuq_status gpuq_source_open(const char *path, gpuq_source **source);
GPUQ_API void gpuq_source_free(gpuq_source *source);

/* As -D ("NAME" or "NAME=VALUE"); as -I; a compiler's option, such as "--use_fast_math". */
GPUQ_API gpuq_status gpuq_source_define(gpuq_source *source, const char *definition);
GPUQ_API gpuq_status gpuq_source_include(gpuq_source *source, const char *directory);
GPUQ_API gpuq_status gpuq_source_option(gpuq_source *source, const char *option);
/* Asks for a kernel ("scale<float, 4>", which is instantiated) or a variable ("&weights") by its
 * name in C++, for gpuq_source_symbol(). */
GPUQ_API gpuq_status gpuq_source_name(gpuq_source *source, const char *name);

typedef enum gpuq_compiler {
    GPUQ_COMPILER_AUTO = 0, /* NVRTC where it gives what nvcc would, and otherwise nvcc */
    GPUQ_COMPILER_NVRTC = 1,
    GPUQ_COMPILER_NVCC = 2,
} gpuq_compiler;

GPUQ_API gpuq_status gpuq_source_compiler(gpuq_source *source, gpuq_compiler compiler);
/* One more place to look for the compilers: a toolkit, or a Python's site-packages. */
GPUQ_API gpuq_status gpuq_source_toolkit(gpuq_source *source, const char *directory);
/* A compilation that takes longer ends with GPUQ_COMPILE_ERROR. The default is 120 seconds. */
GPUQ_API gpuq_status gpuq_source_timeout(gpuq_source *source, uint64_t timeout_ms);
/* Called every 50 ms by the thread that waits for the compiler. If it returns false, the
 * compilation ends with GPUQ_CANCELLED. */
typedef bool (*gpuq_source_watcher)(void *user_data);
GPUQ_API gpuq_status gpuq_source_watch(gpuq_source *source, gpuq_source_watcher watcher,
                                       void *user_data);

/* Lists the user's own files that the source may include, whatever conditions surround them. For
 * each #include, `visit` is called once with no path and no contents, and then for each file that
 * the name could mean. It is GPUQ_INVALID if a macro names a file, or one cannot be read. */
typedef void (*gpuq_header_visitor)(void *user_data, const char *name, const char *path,
                                    const void *contents, size_t size_bytes);
GPUQ_API gpuq_status gpuq_source_headers(const gpuq_source *source, gpuq_header_visitor visit,
                                         void *user_data);

/* Compiles for each kind of GPU that the client has: to machine code, or to PTX for the simulator.
 * If only some kinds can take the source, the log says so and its jobs run on those. Without a
 * compiler, the status is GPUQ_SYSTEM_ERROR. */
GPUQ_API gpuq_status gpuq_source_compile(gpuq_source *source, gpuq_client *client,
                                         gpuq_module **module);

/* These are valid until the source is compiled again or freed. */

/* The compiler's errors and warnings; never NULL. */
GPUQ_API const char *gpuq_source_log(const gpuq_source *source);
/* What gpuq_job_launch() or gpuq_job_symbol() calls `name`. A name that was not asked for, or that
 * the source does not define, is taken to be a symbol already. */
GPUQ_API const char *gpuq_source_symbol(const gpuq_source *source, const char *name);
/* The cubin, fatbin or PTX; NULL unless the source compiled. */
GPUQ_API const void *gpuq_source_image(const gpuq_source *source, size_t *size_bytes);

/* ---- Residents ------------------------------------------------------------------------------ */

/* Zeroed memory on the GPU that has the most room; on the GPU of `other`; on the GPU with the
 * given index or UUID. It lives until it is freed or its connection ends. It is moved to wherever
 * a job needs it, but one made for a given GPU, or beside such a one, has its home there. */
GPUQ_API gpuq_status gpuq_resident_new(gpuq_client *client, size_t size_bytes,
                                       gpuq_resident **resident);
GPUQ_API gpuq_status gpuq_resident_new_beside(gpuq_resident *other, size_t size_bytes,
                                              gpuq_resident **resident);
GPUQ_API gpuq_status gpuq_resident_new_on(gpuq_client *client, const char *device,
                                          size_t size_bytes, gpuq_resident **resident);
GPUQ_API void gpuq_resident_free(gpuq_resident *resident);
GPUQ_API size_t gpuq_resident_size(const gpuq_resident *resident);
/* The GPU that it was made on. */
GPUQ_API const char *gpuq_resident_device(const gpuq_resident *resident);

/* A named resident is its user's, and lives until it has been removed and all who opened it have
 * freed it. `note` is text for those who open it, such as a shape. It and `device` may be NULL. */
GPUQ_API gpuq_status gpuq_resident_new_named(gpuq_client *client, const char *name,
                                             const char *note, const char *device,
                                             size_t size_bytes, gpuq_resident **resident);
/* The same, but nobody can open it until it is published, so that it can be filled first. Until
 * then it ends with its handle. Publishing waits for its writers. It is GPUQ_INTERRUPTED if the
 * draft is damaged, and GPUQ_INVALID if the name has been taken meanwhile. */
GPUQ_API gpuq_status gpuq_resident_new_draft(gpuq_client *client, const char *name,
                                             const char *note, const char *device,
                                             size_t size_bytes, gpuq_resident **resident);
GPUQ_API gpuq_status gpuq_resident_publish(gpuq_resident *resident);
GPUQ_API gpuq_status gpuq_resident_open(gpuq_client *client, const char *name,
                                        gpuq_resident **resident);
GPUQ_API gpuq_status gpuq_resident_remove(gpuq_client *client, const char *name);
GPUQ_API const char *gpuq_resident_note(const gpuq_resident *resident);

/* Waits until no job on the resident is left. If it is damaged, puts it back as the last writer
 * that ended GPUQ_OK left it; if those bytes may have been changed, fails as GPUQ_INTERRUPTED. */
GPUQ_API gpuq_status gpuq_resident_recover(gpuq_resident *resident);

/* These block, and take their turn after the jobs already submitted on the resident. An accepted
 * writer that does not end GPUQ_OK damages a resident; writing all of it with one of these mends
 * it. With a named resident each is one job, though a copy between connections is a download and
 * an upload. Otherwise they go in pieces, between which another thread's jobs may run. */
GPUQ_API gpuq_status gpuq_resident_upload(gpuq_resident *resident, size_t offset,
                                          const void *source, size_t size_bytes);
GPUQ_API gpuq_status gpuq_resident_download(gpuq_resident *resident, size_t offset,
                                            void *destination, size_t size_bytes);
GPUQ_API gpuq_status gpuq_resident_copy(gpuq_resident *to, size_t to_offset, gpuq_resident *from,
                                        size_t from_offset, size_t size_bytes);

/* ---- Building a job ------------------------------------------------------------------------- */

/* A job can be changed, and submitted again, whenever it is not outstanding. */
GPUQ_API gpuq_job *gpuq_job_new(gpuq_client *client);
/* Freeing an outstanding job does not cancel it: it runs, and its callback gets a valid handle. */
GPUQ_API void gpuq_job_free(gpuq_job *job);
/* Makes the job as new: no buffers, steps, options or remembered error. */
GPUQ_API gpuq_status gpuq_job_reset(gpuq_job *job);

/* The job's own time on the GPU; the default is 60 seconds. */
GPUQ_API gpuq_status gpuq_job_timeout(gpuq_job *job, uint64_t timeout_ms);
/* Its time in the queue; the default, 0, is no limit. */
GPUQ_API gpuq_status gpuq_job_queue_limit(gpuq_job *job, uint64_t limit_ms);
/* Among one user's jobs, higher goes first. The default is 0. */
GPUQ_API gpuq_status gpuq_job_priority(gpuq_job *job, int32_t priority);
/* The stack of each thread, which recursion needs; the default, 0, is 1 KiB. The GPU holds one for
 * every thread that it can run at once, and those count towards the job's device memory. */
GPUQ_API gpuq_status gpuq_job_stack(gpuq_job *job, size_t size_bytes);
/* The heap from which its kernels call malloc(), rounded up to whole MiB; the default, 0, is 8 MiB.
 * The job starts with room for one block of this size. */
GPUQ_API gpuq_status gpuq_job_heap(gpuq_job *job, size_t size_bytes);
/* Pins the job to a GPU, by index ("0") or UUID; NULL means any. */
GPUQ_API gpuq_status gpuq_job_pin(gpuq_job *job, const char *device);

/* Buffers are 256-byte aligned on the GPU. Host memory must stay valid, and sources unchanged,
 * from submission until the job ends, and a destination is that job's alone for as long. Unless it
 * ends GPUQ_OK, a destination in gpuq_alloc() memory holds unspecified bytes; any other destination
 * is untouched. */
GPUQ_API gpuq_buffer *gpuq_buffer_in(gpuq_job *job, const void *source, size_t size_bytes);
/* Starts as zeros. */
GPUQ_API gpuq_buffer *gpuq_buffer_out(gpuq_job *job, void *destination, size_t size_bytes);
/* `destination` may be `source`. */
GPUQ_API gpuq_buffer *gpuq_buffer_inout(gpuq_job *job, const void *source, void *destination,
                                        size_t size_bytes);
/* Starts as zeros, and is dropped. */
GPUQ_API gpuq_buffer *gpuq_buffer_scratch(gpuq_job *job, size_t size_bytes);
/* Gives one of those four other memory and another size. Pass NULL for the side that it lacks. */
GPUQ_API gpuq_status gpuq_buffer_rebind(gpuq_buffer *buffer, const void *source, void *destination,
                                        size_t size_bytes);

typedef enum gpuq_access {
    GPUQ_READ = 1,
    GPUQ_WRITE = 2, /* and read */
} gpuq_access;

/* Jobs that touch the same resident, one of them writing, run in submission order. */
GPUQ_API gpuq_buffer *gpuq_buffer_resident(gpuq_job *job, gpuq_resident *resident,
                                           gpuq_access access);
/* Copies host memory into part of a resident buffer before the job's first step; copies part of it
 * out after the last. A second call of either replaces the first. */
GPUQ_API gpuq_status gpuq_buffer_upload(gpuq_buffer *resident, size_t offset, const void *source,
                                        size_t size_bytes);
GPUQ_API gpuq_status gpuq_buffer_download(gpuq_buffer *resident, size_t offset, void *destination,
                                          size_t size_bytes);

/* A zeroed uint64_t with which kernels can fail their own job: if it is not zero after the last
 * step, the job ends with `status` (GPUQ_CHECK_FAILED or GPUQ_INVALID) and the message
 * "<label>: <value>". Of several, the first that is not zero decides. */
GPUQ_API gpuq_buffer *gpuq_buffer_verdict(gpuq_job *job, gpuq_status status, const char *label);
GPUQ_API size_t gpuq_buffer_size(const gpuq_buffer *buffer);

/* Steps run in the order in which they were added. */

/* A launch, of one thread until its grid and block are set. `kernel` may be NULL if the module has
 * only one. */
GPUQ_API gpuq_launch *gpuq_job_launch(gpuq_job *job, gpuq_module *module, const char *kernel);
/* A copy between two buffers, whose ranges must not overlap. */
GPUQ_API gpuq_status gpuq_job_copy(gpuq_job *job, gpuq_buffer *to, size_t to_offset,
                                   gpuq_buffer *from, size_t from_offset, size_t size_bytes);
/* Copies `value` to the start of a __constant__ or __device__ variable, for this job's later
 * launches. Every job starts with the values that the module's image defines. */
GPUQ_API gpuq_status gpuq_job_symbol(gpuq_job *job, gpuq_module *module, const char *name,
                                     gpuq_buffer *value);
/* Fills `to` from the start of such a variable, as the earlier steps have left it. */
GPUQ_API gpuq_status gpuq_job_read_symbol(gpuq_job *job, gpuq_module *module, const char *name,
                                          gpuq_buffer *to);

GPUQ_API gpuq_status gpuq_launch_grid(gpuq_launch *launch, uint32_t x, uint32_t y, uint32_t z);
GPUQ_API gpuq_status gpuq_launch_block(gpuq_launch *launch, uint32_t x, uint32_t y, uint32_t z);
/* Dynamic shared memory, up to the GPU's limit; the opt-in past 48 KiB is automatic. */
GPUQ_API gpuq_status gpuq_launch_shared(gpuq_launch *launch, uint32_t size_bytes);
GPUQ_API gpuq_status gpuq_launch_cluster(gpuq_launch *launch, uint32_t x, uint32_t y, uint32_t z);
GPUQ_API gpuq_status gpuq_launch_cooperative(gpuq_launch *launch, bool enabled);

/* Each sets the argument at `index`, from 0, replacing what was there. Their count and sizes are
 * checked against the kernel. */
GPUQ_API gpuq_status gpuq_arg_i32(gpuq_launch *launch, unsigned index, int32_t value);
GPUQ_API gpuq_status gpuq_arg_u32(gpuq_launch *launch, unsigned index, uint32_t value);
GPUQ_API gpuq_status gpuq_arg_i64(gpuq_launch *launch, unsigned index, int64_t value);
GPUQ_API gpuq_status gpuq_arg_u64(gpuq_launch *launch, unsigned index, uint64_t value);
GPUQ_API gpuq_status gpuq_arg_f32(gpuq_launch *launch, unsigned index, float value);
GPUQ_API gpuq_status gpuq_arg_f64(gpuq_launch *launch, unsigned index, double value);
/* Any other scalar, or a struct, as its exact bytes. */
GPUQ_API gpuq_status gpuq_arg_bytes(gpuq_launch *launch, unsigned index, const void *bytes,
                                    size_t size_bytes);
GPUQ_API gpuq_status gpuq_arg_null(gpuq_launch *launch, unsigned index);
/* The device address of `buffer`, plus `offset`. */
GPUQ_API gpuq_status gpuq_arg_buffer(gpuq_launch *launch, unsigned index, gpuq_buffer *buffer,
                                     size_t offset);
/* Writes such an address `at` bytes into a struct that gpuq_arg_bytes() has set. */
GPUQ_API gpuq_status gpuq_arg_patch(gpuq_launch *launch, unsigned index, size_t at,
                                    gpuq_buffer *buffer, size_t offset);
/* A tiled CUtensorMap over `buffer`. The other parameters are those of cuTensorMapEncodeTiled(),
 * with its enums' values: `strides_bytes` has rank - 1 entries, and `element_strides` may be NULL
 * for ones. */
GPUQ_API gpuq_status gpuq_arg_tensor_map(gpuq_launch *launch, unsigned index, gpuq_buffer *buffer,
                                         size_t offset, unsigned data_type, unsigned rank,
                                         const uint64_t *dims, const uint64_t *strides_bytes,
                                         const uint32_t *box, const uint32_t *element_strides,
                                         unsigned interleave, unsigned swizzle,
                                         unsigned l2_promotion, unsigned oob_fill);

/* ---- Running a job -------------------------------------------------------------------------- */

/* Called exactly once for each accepted job, never from inside gpuq_submit() and with no lock held.
 * It may change, submit or free any job, its own included. A call that would wait for jobs, such
 * as gpuq_run(), fails there with GPUQ_INVALID. */
typedef void (*gpuq_callback)(gpuq_job *job, void *user_data);

/* Runs the job, waiting on this thread, and returns its status. */
GPUQ_API gpuq_status gpuq_run(gpuq_job *job);
/* GPUQ_OK means accepted: the job will end exactly once. With any other status it was not, and
 * there is no callback. `callback` may be NULL. Past the in-flight bound this waits for room,
 * except in a callback, which may exceed the bound. */
GPUQ_API gpuq_status gpuq_submit(gpuq_job *job, gpuq_callback callback, void *user_data);
/* The same, but GPUQ_WOULD_BLOCK past the bound. */
GPUQ_API gpuq_status gpuq_try_submit(gpuq_job *job, gpuq_callback callback, void *user_data);
/* Waits until the job has ended and its callback has returned, and returns its status, or
 * GPUQ_PENDING after `timeout_ms` (negative: no limit), or at once if it was never submitted.
 * With gpuq_options_own_loop(), this,
 * gpuq_flush() and gpuq_close() run callbacks while they wait. */
GPUQ_API gpuq_status gpuq_wait(gpuq_job *job, int64_t timeout_ms);
/* Asks for an outstanding job to end as GPUQ_CANCELLED, whether it is queued or running. It may
 * still end otherwise, if it gets there first. Does nothing to a job that is not outstanding. */
GPUQ_API gpuq_status gpuq_cancel(gpuq_job *job);

/* ---- Dependencies --------------------------------------------------------------------------- */

typedef struct gpuq_event gpuq_event; /* the end of one run of a job or a group */

/* The end of the job's latest run, which has been submitted and may be over. The job can be freed,
 * or run again, without changing the event. */
GPUQ_API gpuq_event *gpuq_job_event(gpuq_job *job);
GPUQ_API void gpuq_event_free(gpuq_event *event);
/* Holds the job's next run, and that one only, until the event's job has ended GPUQ_OK and
 * delivered its outputs. Only then are this job's sources read, so they may be those outputs. If
 * that job ends otherwise, this one ends GPUQ_INTERRUPTED, with a message that names it. Call it
 * once for each event; one that has yet to happen must be this client's. */
GPUQ_API gpuq_status gpuq_job_after(gpuq_job *job, gpuq_event *event);

/* ---- Results: valid until the job is submitted again, reset or freed ------------------------ */

typedef enum gpuq_stage {
    GPUQ_STAGE_COMPILE = 0, /* waiting for its modules */
    GPUQ_STAGE_QUEUE = 1,   /* waiting for a GPU, and any attempts that had to be repeated */
    GPUQ_STAGE_PREPARE = 2, /* loading modules, allocating memory, gathering inputs */
    GPUQ_STAGE_RUN = 3,     /* on the GPU, with its copies and any jobs batched with it */
    GPUQ_STAGE_FINISH = 4,  /* delivering outputs and the result */
} gpuq_stage;

/* Where a kernel was when it crashed or was stopped. Later versions may add members at the end. */
typedef struct gpuq_location {
    const char *kernel;
    const char *file; /* empty, and `line` is 0, if the module has no line information */
    uint32_t line;
    bool has_thread; /* whether the next two are known */
    uint32_t block[3], thread[3];
    uint64_t offset; /* of the instruction, in bytes from the start of its function */
} gpuq_location;

/* NULL unless a checked job ended GPUQ_FAULT or GPUQ_TIMEOUT, and its place was found. */
GPUQ_API const gpuq_location *gpuq_job_location(const gpuq_job *job);

GPUQ_API gpuq_status gpuq_job_status(const gpuq_job *job);
/* These three are never NULL, and empty where there is nothing to say. */
GPUQ_API const char *gpuq_job_message(const gpuq_job *job);
GPUQ_API const char *gpuq_job_log(const gpuq_job *job);
GPUQ_API const char *gpuq_job_device(const gpuq_job *job);
GPUQ_API uint64_t gpuq_job_time_ns(const gpuq_job *job, gpuq_stage stage);
/* The daemon's number for the job, as in its log and its list of jobs. */
GPUQ_API uint64_t gpuq_job_id(const gpuq_job *job);

#ifdef __cplusplus
}
#endif

#include "gpuq_builtins.h"
#include "gpuq_cuda.h"
#include "gpuq_detached.h"
#include "gpuq_tuning.h"

#endif
