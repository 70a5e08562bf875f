/* What code compiled on Debian 12 takes from glibc and glibc 2.28 lacks. If the portable program
 * fails to link for want of another such function, add it here. None of these is exported. */

/* The names are glibc's.
 * NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming) */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

/* Zero means that there may be threads, so the C++ library always counts references atomically. */
char __libc_single_threaded = 0;

/* For std::random_device. */
uint32_t arc4random(void) {
  uint32_t bits;
  while (getrandom(&bits, sizeof bits, 0) != sizeof bits) {
    if (errno != EINTR) abort();
  }
  return bits;
}

const char* sigabbrev_np(int sig) {
#define NAME(name) [SIG##name] = #name
  static const char* const names[NSIG] = {
      NAME(HUP),  NAME(INT),   NAME(QUIT), NAME(ILL),  NAME(TRAP),   NAME(ABRT), NAME(BUS),
      NAME(FPE),  NAME(KILL),  NAME(USR1), NAME(SEGV), NAME(USR2),   NAME(PIPE), NAME(ALRM),
      NAME(TERM), NAME(CHLD),  NAME(CONT), NAME(STOP), NAME(STKFLT), NAME(TSTP), NAME(TTIN),
      NAME(TTOU), NAME(URG),   NAME(XCPU), NAME(XFSZ), NAME(VTALRM), NAME(PROF), NAME(POLL),
      NAME(PWR),  NAME(WINCH), NAME(SYS)};
#undef NAME
  return sig > 0 && sig < NSIG ? names[sig] : NULL;
}

static __typeof__(&pthread_cond_clockwait) system_clockwait;

static void FindSystemClockwait(void) {
  system_clockwait = dlsym(RTLD_DEFAULT, "pthread_cond_clockwait");
}

/* For std::condition_variable, whose own clock is the wall clock. From glibc 2.30 on, this calls
 * the system's function. Before that, setting the wall clock back lengthens a wait that has begun.
 */
int pthread_cond_clockwait(pthread_cond_t* cond, pthread_mutex_t* mutex, clockid_t clock_id,
                           const struct timespec* abstime) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, FindSystemClockwait);
  if (system_clockwait != NULL) return system_clockwait(cond, mutex, clock_id, abstime);

  const long second = 1000000000;
  struct timespec now;
  struct timespec until;
  if (clock_gettime(clock_id, &now) != 0) return EINVAL;
  clock_gettime(CLOCK_REALTIME, &until);
  /* The borrowed second keeps the remainder below from being negative. */
  const long nanoseconds = until.tv_nsec + abstime->tv_nsec - now.tv_nsec + second;
  until.tv_sec += abstime->tv_sec - now.tv_sec + nanoseconds / second - 1;
  until.tv_nsec = nanoseconds % second;
  return pthread_cond_timedwait(cond, mutex, &until);
}

/* NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming) */
