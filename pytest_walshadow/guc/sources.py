# TEMPORARY ALIAS
from pytest_walshadow.guc.reader import Disk as Disk
from pytest_walshadow.guc.reader import Memory as Memory
from pytest_walshadow.guc.reader import NotAFile as NotAFile
from pytest_walshadow.guc.reader import Source as Source
