/* Faults injected through GPUQ_SIM_FAULTS, which docs/simulator.md describes. Any thread may call
 * these functions. A device is an index into GPUQ_SIM_DEVICES, or -1 for none. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

/* The first call reads the variable. Says on stderr what is wrong with it. */
bool faults_load(void);

/* May not return. Rules with a marker see only calls with `ptx`, and the others only those without.
 */
CUresult faults_at_call(const char *name, int device, const char *ptx);
CUresult faults_at_kernel(int device, const char *name);
void faults_delay_copy(int device);
void faults_delay_error(int device);
bool faults_garble_peer_copy(int device);
bool faults_are_strict(int device);
bool faults_ignore_bounds(void);
