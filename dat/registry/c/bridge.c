/*
 * Other vendors' providers import three functions from the global scope. A program that links the
 * registry statically does not export them, so the registry loads this library to do it.
 */

#include <stdint.h>

/* RUDAPL_REGISTRY_HOOKS. The registry fills it in. */
struct {
    uint32_t (*add_provider)(const void *, const void *);
    uint32_t (*remove_provider)(const void *, const void *);
    uint32_t (*get_ia_handle)(void *, void **);
} rudapl_bridge_hooks;

uint32_t dat_registry_add_provider(const void *provider, const void *info) {
    return rudapl_bridge_hooks.add_provider(provider, info);
}

uint32_t dat_registry_remove_provider(const void *provider, const void *info) {
    return rudapl_bridge_hooks.remove_provider(provider, info);
}

uint32_t dats_get_ia_handle(void *handle, void **other) {
    return rudapl_bridge_hooks.get_ia_handle(handle, other);
}
