#!/usr/bin/perl
# Debian's PgCommon, the library behind pg_conftool, as a subject. It is in postgresql-client-common.
use strict;
use warnings;
use Encode qw(decode encode);
use JSON::PP;

# PgCommon exits at a line that it cannot read. Here that must be a refusal.
BEGIN { *CORE::GLOBAL::exit = sub { die "it exits with an error\n" } }
use PgCommon;

sub bytes { encode('UTF-8', $_[0]) }
sub text  { decode('UTF-8', $_[0]) }

my %operations = (
    hello => sub { { name => 'PgCommon', roles => ['read', 'edit'] } },
    read  => sub {
        my %settings = PgCommon::read_conf_file(bytes($_[0]{path}));
        return { settings => { map { text($_) } %settings } };
    },
    edit => sub {
        my ($request) = @_;
        my $path = bytes($request->{path});
        for my $name (sort keys %{ $request->{set} }) {
            PgCommon::set_conffile_value($path, bytes($name), bytes($request->{set}{$name}));
        }
        PgCommon::disable_conffile_value($path, bytes($_)) for @{ $request->{unset} };
        return { ok => JSON::PP::true };
    },
);

# PgCommon follows a loop of includes for ever.
$SIG{__WARN__} = sub { die $_[0] if $_[0] =~ /^Deep recursion/ };

my $json = JSON::PP->new->utf8;
$| = 1;
while (my $line = <STDIN>) {
    my $request = $json->decode($line);
    my $reply = eval { $operations{ $request->{op} }->($request) } // { refused => text($@) };
    print $json->encode($reply), "\n";
}
