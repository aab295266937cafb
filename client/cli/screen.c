#include "screen.h"

#include "error.h"
#include "text.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <dlfcn.h>
#include <locale.h>

#define LIBRARY "libncursesw.so." G_STRINGIFY(NCURSES_VERSION_MAJOR)
#define TROUBLE_PAIR 1

/* clang-format off */
#define SYMBOLS(X) \
    X(cbreak) X(curs_set) X(endwin) X(getmaxx) X(getmaxy) X(has_colors) X(init_pair) X(mvwaddnstr) \
    X(newterm) X(noecho) X(start_color) X(stdscr) X(use_default_colors) X(wattr_set) X(werase) \
    X(wgetch) X(wrefresh) X(wtimeout)
/* clang-format on */

static struct {
#define DECLARE(name) __typeof__(name) *name;
    SYMBOLS(DECLARE)
} curses;

static bool coloured;

static bool load(GError **error)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    bool found = library;

#define FIND(name) found = found && (curses.name = dlsym(library, #name));
    SYMBOLS(FIND)
    return found ||
           fail_usage(error, "cannot load ncurses: %s; --once works without it", dlerror());
}

bool screen_open(GError **error)
{
    setlocale(LC_CTYPE, "");
    if (!load(error))
        return false;
    if (!curses.newterm(NULL, stdout, stdin))
        return fail_usage(error, "the terminal type '%s' is not known; set $TERM, or use --once",
                          g_getenv("TERM") ?: "");
    curses.cbreak();
    curses.noecho();
    curses.curs_set(0);
    coloured = !*(g_getenv("NO_COLOR") ?: "") && curses.has_colors() &&
               curses.start_color() == OK && curses.use_default_colors() == OK &&
               curses.init_pair(TROUBLE_PAIR, COLOR_RED, -1) == OK;
    return true;
}

void screen_close(void)
{
    curses.endwin();
}

void screen_size(int *rows, int *columns)
{
    *rows = curses.getmaxy(*curses.stdscr);
    *columns = curses.getmaxx(*curses.stdscr);
}

void screen_show(const GArray *lines)
{
    static const attr_t ATTRIBUTES[] = {[STYLE_PLAIN] = A_NORMAL,
                                        [STYLE_TITLE] = A_BOLD,
                                        [STYLE_HEADING] = A_REVERSE,
                                        [STYLE_TROUBLE] = A_NORMAL};
    WINDOW *window = *curses.stdscr;
    int rows, columns;

    screen_size(&rows, &columns);
    curses.werase(window);
    for (int row = 0; row < MIN(rows, (int)lines->len); row++) {
        const Line *line = &g_array_index(lines, Line, row);
        g_autofree char *text =
            g_strdup_printf("%s%*s", line->text, line->style == STYLE_HEADING ? columns : 0, "");

        curses.wattr_set(window, ATTRIBUTES[line->style],
                         coloured && line->style == STYLE_TROUBLE ? TROUBLE_PAIR : 0, NULL);
        curses.mvwaddnstr(window, row, 0, text, (int)text_fit(text, columns));
    }
    curses.wrefresh(window);
}

int screen_read_key(int timeout_ms)
{
    curses.wtimeout(*curses.stdscr, timeout_ms);

    int key = curses.wgetch(*curses.stdscr);
    return key == ERR || key == KEY_RESIZE ? 0 : key;
}
