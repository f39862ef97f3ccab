/* Preloaded into a controller, this moves its wall clock by CLOCK_SHIFT seconds. Timers keep their pace. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  const char *shift = getenv("CLOCK_SHIFT");
  int result = (int)syscall(SYS_clock_gettime, clock, time);
  if (result == 0 && clock == CLOCK_REALTIME && shift != NULL) {
    time->tv_sec += atol(shift);
  }
  return result;
}
