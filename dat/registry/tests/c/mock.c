/*
 * A provider as another vendor would write it: it imports the registry's functions from the global
 * scope. Its vendor name tells the tests how it was started, as "LABEL PARAMETERS #STARTS".
 */

#include <dat2/dat_registry.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef LABEL
#define LABEL "mock"
#endif

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE ia, DAT_IA_HANDLE *other);

struct adapter {
    DAT_PROVIDER table;
    DAT_PROVIDER_INFO info;
    const char *params;
    int running;
    int start;
    struct adapter *next;
};

struct object {
    struct adapter *adapter;
    DAT_HANDLE_TYPE type;
    struct object *ia;
    int closed;
    int children;
};

static struct adapter *adapters;
static int starts;

static DAT_RETURN error(DAT_RETURN_TYPE type) {
    return DAT_CLASS_ERROR | type;
}

static struct adapter *find(const char *name) {
    struct adapter *adapter = __atomic_load_n(&adapters, __ATOMIC_ACQUIRE);
    while (adapter && !(adapter->running && strcmp(adapter->info.ia_name, name) == 0))
        adapter = adapter->next;
    return adapter;
}

static DAT_RETURN create(struct object object, DAT_HANDLE *handle) {
    struct object *copy = malloc(sizeof *copy);
    if (!copy)
        return error(DAT_INSUFFICIENT_RESOURCES);
    *copy = object;
    *handle = copy;
    return DAT_SUCCESS;
}

static DAT_RETURN ia_open(char *name, DAT_COUNT qlen, DAT_EVD_HANDLE *async, DAT_IA_HANDLE *ia) {
    (void)qlen, (void)async;
    struct adapter *adapter = find(name);
    if (!adapter)
        return error(DAT_INTERNAL_ERROR);
    if (strcmp(adapter->params, "down") == 0)
        return error(DAT_INVALID_ADDRESS);
    return create((struct object){.adapter = adapter, .type = DAT_HANDLE_TYPE_IA}, ia);
}

static DAT_RETURN ia_close(DAT_IA_HANDLE handle, DAT_CLOSE_FLAGS flags) {
    struct object *ia = handle;
    if (ia->closed || !ia->adapter->running)
        abort();
    if (flags == DAT_CLOSE_GRACEFUL_FLAG && ia->children)
        return error(DAT_INVALID_STATE);
    ia->closed = 1;
    return DAT_SUCCESS;
}

static DAT_RETURN ia_query(DAT_IA_HANDLE ia, DAT_EVD_HANDLE *async, DAT_IA_ATTR_MASK mask,
                           DAT_IA_ATTR *attr, DAT_PROVIDER_ATTR_MASK provider_mask,
                           DAT_PROVIDER_ATTR *provider_attr) {
    (void)async, (void)mask, (void)provider_mask, (void)provider_attr;
    const struct adapter *adapter = ((struct object *)ia)->adapter;
    snprintf(attr->adapter_name, DAT_NAME_MAX_LENGTH, "%s", adapter->info.ia_name);
    snprintf(attr->vendor_name, DAT_NAME_MAX_LENGTH, LABEL " %s #%d", adapter->params,
             adapter->start);
    return DAT_SUCCESS;
}

static DAT_RETURN get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE *type) {
    *type = ((struct object *)handle)->type;
    return DAT_SUCCESS;
}

static DAT_RETURN pz_create(DAT_IA_HANDLE handle, DAT_PZ_HANDLE *pz) {
    struct object *ia = handle;
    ia->children++;
    return create((struct object){.adapter = ia->adapter, .type = DAT_HANDLE_TYPE_PZ, .ia = ia},
                  pz);
}

static DAT_RETURN pz_query(DAT_PZ_HANDLE handle, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM *param) {
    (void)mask;
    struct object *ia = ((struct object *)handle)->ia;
    return ia->closed ? error(DAT_INVALID_HANDLE) : dats_get_ia_handle(ia, &param->ia_handle);
}

/* An adapter is related to the one that its parameters name. */
static DAT_RETURN ha_related(DAT_IA_HANDLE ia, char *name, DAT_BOOLEAN *related) {
    *related = strcmp(((struct object *)ia)->adapter->params, name) == 0;
    return DAT_SUCCESS;
}

/* Besides open-for-query: stores the handle's type plus an int argument. */
static DAT_RETURN extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list args) {
    if (op == DAT_CLOSE_EXTENSION_BASE)
        return ia_close(handle, DAT_CLOSE_ABRUPT_FLAG);
    if (op == DAT_OPEN_EXTENSION_BASE) {
        DAT_IA_HANDLE *ia = va_arg(args, DAT_IA_HANDLE *);
        DAT_IA_ATTR_MASK mask = va_arg(args, DAT_IA_ATTR_MASK);
        DAT_RETURN status = ia_open(handle, 0, NULL, ia);
        return status ? status : ia_query(*ia, NULL, mask, va_arg(args, DAT_IA_ATTR *), 0, NULL);
    }
    int term = va_arg(args, int);
    *va_arg(args, int *) = (int)((struct object *)handle)->type + term;
    return DAT_SUCCESS;
}

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *params) {
    if (strcmp(params, "decline") == 0)
        return;
    if (strcmp(params, "slow") == 0)
        usleep(1000);
    struct adapter *adapter = calloc(1, sizeof *adapter);
    if (!adapter)
        return;
    adapter->table = (DAT_PROVIDER){
        .device_name = adapter->info.ia_name,
        .ia_open_func = ia_open,
        .ia_close_func = ia_close,
        .ia_query_func = ia_query,
        .get_handle_type_func = get_handle_type,
        .pz_create_func = pz_create,
        .pz_query_func = pz_query,
        .ia_ha_related_func = ha_related,
        .handle_extendedop_func = extension,
    };
    adapter->info = *info;
    adapter->params = params;
    adapter->running = 1;
    adapter->start = ++starts;
    adapter->next = adapters;
    __atomic_store_n(&adapters, adapter, __ATOMIC_RELEASE);
    if (dat_registry_add_provider(&adapter->table, info) != DAT_SUCCESS)
        abort();
}

void dat_provider_fini(const DAT_PROVIDER_INFO *info) {
    struct adapter *adapter = find(info->ia_name);
    if (!adapter || dat_registry_remove_provider(&adapter->table, info) != DAT_SUCCESS)
        abort();
    adapter->running = 0;
}
