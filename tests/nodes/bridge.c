/* A stand-in for walshadow's bridge: a preloaded module with its settings and one function. */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"

PG_MODULE_MAGIC;

static char *socket_path;
static char *databases;
static int	workers;
static bool is_preloaded;

void
_PG_init(void)
{
	is_preloaded = process_shared_preload_libraries_in_progress;
	DefineCustomStringVariable("walshadow.socket_path", "Where the bridge listens.", NULL,
							   &socket_path, "", PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("walshadow.databases", "The databases that it serves.", NULL,
							   &databases, "", PGC_SIGHUP, GUC_LIST_INPUT, NULL, NULL, NULL);
	DefineCustomIntVariable("walshadow.bridge_workers", "Workers in each database.", NULL,
							&workers, 0, 0, 64, PGC_SIGHUP, 0, NULL, NULL, NULL);
}

PG_FUNCTION_INFO_V1(bridge_state);

Datum
bridge_state(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(psprintf("%s %s %s %d", is_preloaded ? "preloaded" : "loaded",
											  socket_path, databases, workers)));
}
