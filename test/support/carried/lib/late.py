from lib import caches

VALUE = caches.for_late()
OTHER = 1
