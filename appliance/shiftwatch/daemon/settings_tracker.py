"""The daemon's view of the stored camera settings."""

import logging
from contextlib import suppress
from pathlib import Path

from shiftwatch.config.page_sections import add_page_sections
from shiftwatch.config.renames import follow_renames
from shiftwatch.config.schema import Config
from shiftwatch.config.stored import StoredSettings
from shiftwatch.store import settings

log = logging.getLogger(__name__)


class SettingsTracker:
    """Keeps working from memory if the settings file is deleted or cannot be written."""

    def __init__(self, data_directory: Path) -> None:
        """Create it before the daemon lock is taken and before the database is opened."""
        self.stored = settings.load_settings(data_directory)
        self._data_directory = data_directory
        self._stream_ids: dict[str, str] = {}
        self._is_saved = False
        self._restore_missing_file()

    def load_for_config(self, file_config: Config) -> dict[str, str]:
        """Updates `stored`. Returns the previous name of each renamed camera, by its new name."""
        self._restore_missing_file()
        try:
            with settings.edit_settings(self._data_directory) as stored:
                previous_names = self._register_cameras(stored, file_config)
            self._is_saved = True
        except OSError as error:
            if self._is_saved or not self._stream_ids:
                log.warning("cannot save %s: %s", settings.SETTINGS_FILE, error.strerror)
            self._is_saved = False
            has_file = (self._data_directory / settings.SETTINGS_FILE).exists()
            stored = settings.load_settings(self._data_directory) if has_file else self.stored
            previous_names = self._register_cameras(stored, file_config)
        self.stored = stored
        urls = add_page_sections(file_config, stored.sections).camera_urls
        stream_ids = {name: url.stream_id for name, url in urls.items()}
        is_repeat = stream_ids == self._stream_ids  # An unsaved rename is detected again.
        self._stream_ids = stream_ids
        return {} if is_repeat else previous_names

    def repair_file(self, file_config: Config) -> None:
        """Writes the settings file if it is missing or an earlier write failed."""
        self._restore_missing_file()
        if not self._is_saved:
            self.load_for_config(file_config)

    def _restore_missing_file(self) -> None:
        if not (self._data_directory / settings.SETTINGS_FILE).exists():
            with suppress(OSError):
                settings.replace_settings(self._data_directory, self.stored)

    def _register_cameras(self, stored: StoredSettings, file_config: Config) -> dict[str, str]:
        if stored.were_masks_lost and not self.stored.were_masks_lost:  # the file was damaged
            stored.sections = stored.sections or self.stored.sections
        config = add_page_sections(file_config, stored.sections)
        previous_names = follow_renames(stored, config.camera_urls)
        for name, camera in config.cameras.items():
            stored.cameras[name].file_privacy = camera.privacy
        return previous_names
