"""Files that other tools run, or take commands from, without being asked to."""

import posixpath
import re

# At any depth. A final slash stands for everything in that folder.
_NAMES = """
.husky/ .githooks/ .pre-commit-config.yaml lefthook.yml lefthook.yaml .lefthook.yml
lefthook-local.yml .hg/hgrc

.envrc mise.toml .mise.toml mise.local.toml .mise.local.toml .mise/config.toml

.vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json
.devcontainer/devcontainer.json .devcontainer.json .zed/settings.json .zed/tasks.json
.idea/workspace.xml .idea/watcherTasks.xml .idea/startup.xml .idea/runConfigurations/ .exrc
.nvim.lua .vimrc .dir-locals.el

.mcp.json .claude.json .claude/settings.json .claude/settings.local.json .claude/hooks/
.claude/commands/ .claude/agents/ .claude/skills/ .codex/config.toml .codex/hooks.json
.gemini/settings.json .gemini/commands/ .cursor/mcp.json .cursor/hooks.json
.cursor/environment.json .windsurf/hooks.json .roo/mcp.json .kiro/settings/mcp.json
.amazonq/mcp.json .continue/mcpServers/ opencode.json opencode.jsonc .opencode/plugin/
.opencode/plugins/ .aider.conf.yml .github/hooks/ .github/workflows/

.npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs .cargo/config .cargo/config.toml

.bashrc .bash_profile .bash_login .profile .zshrc .zshenv .zprofile .config/fish/
.config/autostart/ .config/systemd/user/ Library/LaunchAgents/ .ssh/config .ssh/rc
"""
AUTORUN = tuple(_NAMES.split())
_FILES = tuple(f"/{name.lower()}" for name in AUTORUN if not name.endswith("/"))
_FOLDERS = tuple(f"/{name.lower()}" for name in AUTORUN if name.endswith("/"))
_PARENTS = tuple({posixpath.dirname(name) for name in (*_FILES, *_FOLDERS)} - {"/"})
_IN_FOLDER = re.compile("|".join(map(re.escape, _FOLDERS)))
# Published packages are full of their authors' settings, and nobody opens an editor there.
PACKAGE_FOLDERS = ("/node_modules/", "/site-packages/")


def is_autorun(path: str, *, is_link: bool = False) -> bool:
    """A link in the place of such a file's folder counts too. Case is ignored, as macOS does."""
    path = path.lower()
    found = (
        path.endswith(_FILES) or _IN_FOLDER.search(path) or (is_link and path.endswith(_PARENTS))
    )
    return bool(found) and not any(folder in path for folder in PACKAGE_FOLDERS)
