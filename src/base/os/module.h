/* kerf's own modules, which hold what few runs need. */
#ifndef KERF_BASE_OS_MODULE_H
#define KERF_BASE_OS_MODULE_H

/* Opens the file beside the program or in its installation's library folder, beside kerf's shared library, or else
   wherever the system keeps libraries. If it returns NULL, dlerror says why. */
void *kerf_module_open(const char *file);

#endif
