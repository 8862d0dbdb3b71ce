/* A pod's sandbox: holds its namespaces open until told to stop. */
#include <signal.h>
#include <unistd.h>

int main(void) {
  signal(SIGCHLD, SIG_IGN);
  signal(SIGINT, _exit);
  signal(SIGTERM, _exit);
  for (;;) pause();
}
