"""Python runs this first, from the root of the archive that a host puts on PYTHONPATH. Any version must parse it."""

import os
import sys
import zipimport

archive = os.path.dirname(__file__)
sys.path.insert(0, archive)
try:
    if sys.version_info >= (3, 9) and "_meshmark_observer" not in sys.modules:
        folder = __import__("_meshmark_observer").__path__[0]
        importer = sys.path_importer_cache[folder] = zipimport.zipimporter(folder)
        # Its own compiles each module one more time, only to learn the name of its file.
        vars(importer)["get_filename"] = lambda name: os.path.join(folder, name.rpartition(".")[2] + ".py")
        __import__("_meshmark_observer.start").start.start(os.path.dirname(archive))
except Exception:
    pass
sys.path[:] = [entry for entry in sys.path if entry != archive]

# This module has hidden any other of its name.
this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if "sitecustomize" not in str(error):
        raise
finally:
    sys.modules.setdefault("sitecustomize", this)
