/* Any file is refused by name, or leaves settings that the daemon can run with. */
#include "daemon/config/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GError) error = NULL;
    Config config;

    config_init(&config);
    if (config_parse(&config, "gpuqd.conf", size ? (const char *)data : "", size, &error))
        g_assert_no_error(error);
    else
        g_assert_true(g_str_has_prefix(error->message, "gpuqd.conf"));

    g_assert_true(error || (config.simulate <= PROTOCOL_MAX_DEVICES && config.grace_ns >= 0));
    g_assert_true(error || (config.policy.load_ns > 0 && config.policy.executors > 0));
    for (int i = 0; !error && i < RESOURCE_COUNT; i++)
        g_assert_true(i == RESOURCE_SPILLED_BYTES ||
                      (config.limits[i] > 0 && config.quotas[i] > 0));
    config_clear(&config);
    return 0;
}
