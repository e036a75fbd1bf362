package project

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// In the tables, a path is relative to the home directory, and "$NAME" is a
// variable's value if it is set.

// toolchainPlaces are shown read-only, whatever PATH says.
var toolchainPlaces = strings.Fields(`
	.asdf .bun/bin .cargo/bin .deno/bin .fnm .ghcup .goenv .jenv .local/lib .nodenv .nvm .opam .pyenv .rbenv .rustup .rvm
	.sdkman/candidates .volta sdk .local/share/fnm .local/share/mise .local/share/pipx .local/pipx .local/share/uv/python
	.local/share/uv/tools .tool-versions .config/git/ignore .config/git/attributes .terminfo /nix/store /opt/rh
	$ASDF_DATA_DIR $CARGO_HOME/bin $CONDA_PREFIX $GOROOT $JAVA_HOME $NVM_DIR $PYENV_ROOT $RUSTUP_HOME $VIRTUAL_ENV $VOLTA_HOME
	$CARGO_HTTP_CAINFO $CURL_CA_BUNDLE $GIT_SSL_CAINFO $NODE_EXTRA_CA_CERTS $PIP_CERT $REQUESTS_CA_BUNDLE $SSL_CERT_DIR $SSL_CERT_FILE`)

// settingsFiles are shown unless they hold a credential, as they often do.
var settingsFiles = strings.Fields(`
	.cargo/config.toml .condarc .config/go/env .config/mise/config.toml .config/pip/pip.conf .config/uv/uv.toml .m2/settings.xml
	.npmrc .pip/pip.conf .yarnrc.yml $CARGO_HOME/config.toml /etc/npmrc /etc/pip.conf`)

// cachePlaces show their content, and take writes that never reach it.
var cachePlaces = strings.Fields(`
	.bun/install/cache .cache/go-build .cache/pip .cache/uv .cache/yarn .cargo/git .cargo/registry .gradle/caches .gradle/wrapper
	.local/share/pnpm/store .m2/repository .npm/_cacache go/pkg/mod
	$CARGO_HOME/git $CARGO_HOME/registry $GOCACHE $GOMODCACHE $GOPATH/pkg/mod $PIP_CACHE_DIR $UV_CACHE_DIR`)

// BuildEtc is what compilers and build tools keep in /etc, as patterns.
var BuildEtc = strings.Fields(`
	autoconf bash.bashrc binfmt.d clang cmake erlang gdb gemrc ghc* gradle groovy lsb-release maven mono ocamlfind.conf*
	php profile ant.conf rubygems sgml vim xml`)

// toolchainVariable matches the names of the variables that are passed on.
var toolchainVariable = regexp.MustCompile(`^(TERM|COLORTERM|TERM_PROGRAM|NO_COLOR|LANG|LANGUAGE|LC_.*|TZ|EDITOR|VISUAL|PAGER|SHELL|CI|` +
	`CC|CXX|CFLAGS|CXXFLAGS|LDFLAGS|PKG_CONFIG_PATH|JAVA_HOME|VIRTUAL_ENV|(?i:(https?|all|no)_proxy|npm_config_.*)|` +
	`GO(ARCH|BIN|CACHE|FLAGS|MODCACHE|NOPROXY|NOSUMDB|OS|PATH|PRIVATE|PROXY|ROOT|SUMDB|TOOLCHAIN)|PYTHON.*|GIT_SSL_CAINFO|` +
	`(ASDF|CARGO|CGO|CONDA|GIT_AUTHOR|GIT_COMMITTER|MISE|NODE|NVM|PIP|PYENV|RBENV|RUSTUP|SSL_CERT|UV|VOLTA)_.*|(CURL|REQUESTS)_CA_BUNDLE)$`)

// credential matches a setting that holds one, or a URL with a password.
var credential = regexp.MustCompile(`(?i)token|secret|passw|passphrase|_auth\b|auth_?ident|api_?key|private_?key|://[^/@\s]+@`)

// places returns those in a table that exist.
func places(table []string) (paths []string) {
	for _, entry := range table {
		variable, _, _ := strings.Cut(entry, "/")
		if strings.HasPrefix(entry, "$") && !filepath.IsAbs(os.ExpandEnv(variable)) {
			continue
		}
		if path := from(home(), os.ExpandEnv(entry)); exists(path) && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func harmlessSettings() []string {
	return slices.DeleteFunc(places(settingsFiles), func(file string) bool {
		text, err := os.ReadFile(file)
		return err != nil || credential.Match(text)
	})
}

// programPlaces returns what PATH leads to outside the system's directories: its
// directories, what their symlinks name, and the installation around each.
func programPlaces() (paths []string) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		real, err := filepath.EvalSymlinks(dir)
		if err != nil || !filepath.IsAbs(dir) || slices.Contains([]string{"/usr/bin", "/usr/sbin", "/bin", "/sbin"}, real) {
			continue
		}
		paths = append(paths, installation(filepath.Clean(dir)), installation(real))
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			if e.Type() == os.ModeSymlink {
				paths = append(paths, linkedPlaces(filepath.Join(dir, e.Name()))...)
			}
		}
	}
	return paths
}

// linkedPlaces follows a program's symlinks one by one, since each must be in sight.
func linkedPlaces(link string) (paths []string) {
	for range 8 {
		target, err := os.Readlink(link)
		if err != nil {
			break
		}
		link = from(filepath.Dir(link), target)
		modules, _, isPackage := strings.Cut(link, "/node_modules/")
		switch dir := filepath.Dir(link); {
		case isPackage:
			paths = append(paths, modules+"/node_modules")
		case filepath.Base(dir) == "bin":
			paths = append(paths, installation(dir))
		default:
			paths = append(paths, link)
		}
	}
	return paths
}

// installation returns the directory around one of programs, if that has their
// libraries and is neither a checkout nor a place for all sorts. Else it returns dir.
func installation(dir string) string {
	parent := filepath.Dir(dir)
	hasLibraries := slices.ContainsFunc([]string{"lib", "lib64", "libexec"}, func(name string) bool { return isDir(filepath.Join(parent, name)) })
	if !hasLibraries || exists(parent+"/.git") || tree.Within(home()+"/.local", parent) {
		return dir
	}
	return parent
}

// gitSettings returns a git config with the user's identity and habits, as they
// hold in the project, and none of their helpers, URLs or keys.
func gitSettings(dir string) string {
	const keys = `^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol)|pull\.rebase|filter\.lfs\..*)$`
	// The project's own config is not asked: it is there in the sandbox.
	output, _ := exec.Command("git", "-C", dir, "config", "--global", "--includes", "-z", "--get-regexp", keys).Output()
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	var text strings.Builder
	for entry := range strings.SplitSeq(string(output), "\x00") {
		key, value, _ := strings.Cut(entry, "\n")
		if dot := strings.LastIndexByte(key, '.'); dot > 0 {
			text.WriteString("[" + key[:dot] + "]\n\t" + key[dot+1:] + ` = "` + quote(value) + "\"\n")
		}
	}
	return text.String()
}
