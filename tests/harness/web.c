/* A web server for the tests of services: `web N` answers "version N" on the task's port.
 *
 * /ready fails if N is 0, or while there is a file $T/sick-TASK. It has no handler for SIGTERM, so a
 * request that reaches it after that signal fails. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    char sick[4096], request[4096] = "";
    struct sockaddr_in address = {AF_INET, htons(atoi(getenv("OFFERD_PORTS"))), {htonl(INADDR_LOOPBACK)}};
    int on = 1, listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (count != 2 || bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 128)) {
        perror("web");
        return 1;
    }
    snprintf(sick, sizeof sick, "%s/sick-%s", getenv("T"), getenv("OFFERD_TASK_ID"));
    printf("serving version %s\n", words[1]);
    fflush(stdout);
    signal(SIGCHLD, SIG_IGN);
    /* A process that its test has left behind ends. */
    alarm(600);
    for (;;) {
        int client = accept(listener, NULL, NULL);
        if (fork() == 0) {
            if (read(client, request, sizeof request - 1) > 0) {
                int fails = strstr(request, " /ready ") && (atoi(words[1]) == 0 || access(sick, F_OK) == 0);
                dprintf(client,
                        "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\nConnection: close\r\n\r\nversion %s\n",
                        fails ? "503 Sick" : "200 OK", strlen(words[1]) + 9, words[1]);
            }
            _exit(0);
        }
        close(client);
    }
}
